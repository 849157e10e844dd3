"""Answers questions about types: from memory, from disk, or from jedi."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from leaflint.project.environment import find_python, import_path
from leaflint.project.types.questions import Expression, Question
from leaflint.source.file import SourceFile
from leaflint.source.lines import with_newline

if TYPE_CHECKING:
    from leaflint.project.types.helper import Helper
    from leaflint.project.types.store import AnswerStore

Ancestry = tuple[str, ...]

_MODULE = "torch.nn.modules.module.Module"
_MAKES_WEIGHTS = re.compile(
    rb"Parameter\(|nn\.(?:Linear|Conv|Embedding|LSTM|GRU|RNN|Transformer|Multihead|(?:Batch|Layer|Group)Norm)"
)


class Types:
    """Safe to share between threads. It costs nothing until the first question."""

    def __init__(self, root: Path, python: Path | None, *, cache: bool) -> None:
        self._root, self._python, self._cache = root, python, cache
        self._answers: dict[str, Ancestry] = {}
        self._failures: dict[str, str] = {}
        self._asking = threading.Lock()
        self._queueing = threading.Lock()
        self._waiting: list[Question] = []
        self._on_answer: Callable[[], None] | None = None
        self.problems: list[str] = []
        """Why questions went unanswered, for a report or a log."""

    def answer_in_background(self, on_answer: Callable[[], None]) -> None:
        """From now on `ancestry` never waits: it gives () for a new question, which another thread then answers.

        That thread calls `on_answer` when it has run out of questions and learnt something.
        """
        self._on_answer = on_answer

    def ancestry(self, dotted: str) -> Ancestry:
        """The qualified class, and then its bases, of what calling an installed name gives; empty if unknown."""
        return self._answer(dotted) if self._is_installed(dotted) else ()

    def ancestry_at(self, file: SourceFile, line: int, column: int) -> Ancestry:
        """The same for the object that an expression of the project gives, by the place where it ends."""
        return self._answer(Expression(str(file.path), with_newline(file.text), line, column, str(self._root)))

    def is_module(self, dotted: str) -> bool:
        return _MODULE in self.ancestry(dotted)

    def may_be_weightless(self, dotted: str) -> bool:
        """Whether a module is of a class whose files make no parameters, as with a transform or a loss."""
        from leaflint.project.types.locating import Locator

        classes = [name for name in self.ancestry(dotted) if name != _MODULE]
        texts = (Locator(self._folders).text_around(name) for name in classes)
        return bool(classes) and not any(map(_MAKES_WEIGHTS.search, texts))

    def close(self) -> None:
        """Ends the jedi process, which holds much memory. The next question starts another."""
        with self._asking:
            if "_helper" in vars(self):
                self._helper.stop()

    @cached_property
    def _folders(self) -> tuple[Path, ...]:
        return import_path(self._python or find_python(self._root))

    @cached_property
    def _store(self) -> AnswerStore:
        from leaflint.project.types.store import AnswerStore, cache_folder

        return AnswerStore(cache_folder() if self._cache else None, self._folders)

    @cached_property
    def _helper(self) -> Helper:
        from leaflint.project.types.helper import Helper

        return Helper(self._folders)

    def _is_installed(self, dotted: str) -> bool:
        parts = dotted.split(".")
        if len(parts) < 2 or not all(part.isidentifier() for part in parts):
            return False
        return any(os.path.exists(folder / (parts[0] + end)) for folder in self._folders for end in ("", ".py"))

    def _answer(self, question: Question) -> Ancestry:
        key = str(question)
        if key not in self._answers and (stored := self._store.read(key)) is not None:
            self._answers[key] = stored
        if key in self._failures and self._on_answer is None:
            self.problems.append(self._failures[key])  # Whoever asks again must not keep its conclusion either.
        if key in self._answers:
            return self._answers[key]
        if self._on_answer is None:
            return self._ask(question)
        self._ask_later(question, self._on_answer)
        return ()

    def _ask(self, question: Question) -> Ancestry:
        key = str(question)
        with self._asking:
            if key not in self._answers:
                answer = self._helper.ask(question)
                if answer.problem:
                    self._failures[key] = f"jedi gave no type for `{key}`: {answer.problem}"
                    self.problems.append(self._failures[key])
                else:
                    self._store.write(key, answer.ancestry, answer.files)
                self._answers[key] = answer.ancestry
            return self._answers[key]

    def _ask_later(self, question: Question, on_answer: Callable[[], None]) -> None:
        with self._queueing:
            if question not in self._waiting:
                self._waiting.append(question)
                if len(self._waiting) == 1:
                    threading.Thread(target=self._work_off, args=[on_answer], name="jedi", daemon=True).start()

    def _work_off(self, on_answer: Callable[[], None]) -> None:
        learnt, more = False, True
        while more:
            learnt |= bool(self._ask(self._waiting[0]))
            with self._queueing:
                del self._waiting[0]
                more = bool(self._waiting)
        self.close()
        if learnt:
            on_answer()

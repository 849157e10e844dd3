"""A kernel that `leaflint run` has started, itself or through a runner such as nbconvert or papermill."""

from __future__ import annotations

import contextlib
import functools
import glob
import json
import os
from typing import Any

from .. import ledger, stopping
from ..guard import harmless
from ..output import output

NAMED = "LEAFLINT_NOTEBOOKS"
"""Those that the command names, as JSON."""
SHOWS_CELLS = "LEAFLINT_SHOWS_CELLS"
"""It is set if what a cell prints reaches the terminal."""


class _EndOfAudit(BaseException):
    """IPython would show a `SystemExit`, and count it as the cell's failure."""


class _Kernel:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._named: list[str] = json.loads(os.environ.get(NAMED, "[]"))
        self._places: dict[str, list[Any]] = {}
        self._stories: list[str] = []
        self._last: tuple[str, int] = ("", 0)
        self._show_path, self._send = output.show_path, output.send
        output.show_path = self._name
        if not os.environ.get(SHOWS_CELLS):
            output.send = self._send_to_both
        if self._named:
            stopping.stop_cell = self._skip_the_rest

    def note_cell(self, name: str, source: str) -> None:
        """A kernel is given only a cell's text, so the cell is looked for in the notebooks that it may be from."""
        notebooks = self._named or [os.path.abspath(path) for path in sorted(glob.glob("*.ipynb"))]
        same = [(path, number) for path in notebooks for number in _cells_of(path).get(source.strip(), ())]
        if same:
            onward = [cell for cell in same if cell[0] == self._last[0] and cell > self._last]
            self._last = (onward or same)[0]
            output.lines_above[name] = source[: len(source) - len(source.lstrip())].count("\n")
            self._places[name] = [*self._last, output.lines_above[name]]
            ledger.save("cells", list(self._places.items()))

    def _name(self, path: str) -> str:
        return "{}:cell {}".format(*self._places[path]) if path in self._places else self._show_path(path)

    def _send_to_both(self, text: str) -> None:
        self._stories.append(text)
        ledger.save("stories", self._stories)
        self._send(text)

    def _skip_the_rest(self) -> None:
        def pass_cell(result: Any) -> None:
            result.error_in_exec = None

        self._shell.input_transformers_cleanup.insert(0, lambda lines: [])
        self._shell.set_custom_exc((_EndOfAudit,), lambda *error, **options: None)
        self._shell.events.register("post_run_cell", pass_cell)
        raise _EndOfAudit


@functools.lru_cache(maxsize=64)
def _cells_of(notebook: str) -> dict[str, list[int]]:
    """The numbers of the code cells with each text."""
    numbers: dict[str, list[int]] = {}
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError), open(notebook, encoding="utf-8") as file:
        for number, cell in enumerate(json.load(file)["cells"], 1):
            if cell["cell_type"] == "code":
                numbers.setdefault("".join(cell["source"]).strip(), []).append(number)
    return numbers


def install(zmqshell: Any) -> None:
    compiler = zmqshell.ZMQInteractiveShell.compiler_class.default_value
    cache = compiler.cache
    kernel_of = functools.cache(_Kernel)

    @functools.wraps(cache)
    def cache_and_note(self: Any, transformed_code: str, number: int = 0, raw_code: str | None = None) -> Any:
        name = cache(self, transformed_code, number, raw_code)
        with harmless:
            kernel_of(zmqshell.ZMQInteractiveShell.instance()).note_cell(name, raw_code or transformed_code)
        return name

    compiler.cache = cache_and_note

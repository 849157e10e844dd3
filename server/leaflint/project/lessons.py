"""What audits have taught about a project that reading cannot tell. It is the field `learned` of their summaries."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final, Literal

FORMAT: Final = 1


class LessonsError(Exception):
    """The message says what is wrong with a summary."""


@dataclass(frozen=True, slots=True)
class Met:
    """The class, function or object that an audit met at a call, or in a variable."""

    kind: Literal["class", "function", "object"]
    name: str
    """Of the function or the class: within its file if it has a `path`, and else a library's dotted name."""
    path: Path | None = None
    identity: str = ""
    """The same for one object, wherever it was met. Empty if there were several."""
    method: str = ""
    """The object's method that was called."""
    is_own: bool = False
    """The object is the caller's `self`."""
    trains: bool = True
    """False if any of a module's parameters was frozen."""
    options: Mapping[str, bool] = field(default_factory=dict)
    parts: tuple[Met, ...] = ()
    """What one of torch's containers held."""
    within: str = ""
    """The address of the call that led to this one."""


@dataclass(frozen=True, slots=True)
class ObservedTensor:
    shape: tuple[int, ...]
    dtype: str
    device: str
    requires_grad: bool
    gradient_norm: float | None = None


@dataclass(frozen=True, slots=True)
class FileLessons:
    """The keys are those of `index/addresses.py`, which outlast edits to other code."""

    tree: str
    """The digest of the whole tree that ran."""
    expressions: frozenset[str]
    """The digests of its calls and subscripts. What any other gives, the run has not seen."""
    calls: Mapping[str, tuple[Met, ...]]
    variables: Mapping[str, Met]
    attributes: Mapping[str, Met]
    """By `Class.name`."""
    settings: Mapping[str, object]
    """Each is a constant, or a dictionary of such."""
    tensors: Mapping[str, ObservedTensor]

    def with_later(self, later: FileLessons) -> FileLessons:
        if later.tree != self.tree:
            return later
        return replace(
            later,
            calls={**self.calls, **later.calls},
            variables={**self.variables, **later.variables},
            attributes={**self.attributes, **later.attributes},
            settings={**self.settings, **later.settings},
            tensors={**self.tensors, **later.tensors},
        )


@dataclass(frozen=True, slots=True)
class Lessons:
    files: Mapping[Path, FileLessons] = field(default_factory=dict)
    digest: str = ""
    """Tells one state of knowledge from another."""
    scripts: Mapping[Path, Path] = field(default_factory=dict)
    """For a file, the script whose run last went through it, though perhaps by no import that reading can find."""

    @classmethod
    def of(cls, audits: Iterable[tuple[Path, Any]]) -> Lessons:
        """Takes each audit's folder and `learned`, the latest last. Raises `LessonsError`."""
        files: dict[Path, FileLessons] = {}
        scripts: dict[Path, Path] = {}
        digest = ""
        for folder, learned in audits:
            try:
                if learned["format"] != FORMAT:
                    raise LessonsError("another version of leaflint wrote it; run the audit again")
                digest = hashlib.sha256(json.dumps([digest, str(folder), learned]).encode()).hexdigest()[:16]
                for name, listed in learned["files"].items():
                    path, own = _path(folder, name), _file_lessons(listed, folder, digest)
                    files[path] = files[path].with_later(own) if path in files else own
                    if learned.get("script") not in (None, name):
                        scripts[path] = _path(folder, learned["script"])
            except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
                raise LessonsError(f"its field `learned` is damaged ({error!r})") from error
        return cls(files, digest, scripts)


def _path(folder: Path, name: str) -> Path:
    return Path(os.path.abspath(folder / name))


def _file_lessons(listed: Any, folder: Path, audit: str) -> FileLessons:
    def met(own: Any) -> Met:
        if own["kind"] not in ("class", "function", "object"):
            raise ValueError(own["kind"])
        return Met(
            own["kind"],
            str(own["name"]),
            _path(folder, own["path"]) if "path" in own else None,
            f"{audit} {own['id']}" if "id" in own else "",
            str(own.get("method", "")),
            bool(own.get("is_own")),
            bool(own.get("trains", True)),
            {name: bool(value) for name, value in own.get("options", {}).items()},
            tuple(map(met, own.get("parts", ()))),
            str(own.get("within", "")),
        )

    def tensor(own: Any) -> ObservedTensor:
        norm = float(own["gradient_norm"]) if "gradient_norm" in own else None
        shape = tuple(map(int, own["shape"]))
        return ObservedTensor(shape, str(own["dtype"]), str(own["device"]), bool(own["requires_grad"]), norm)

    return FileLessons(
        str(listed["tree"]),
        frozenset(listed["expressions"].split()),
        {address: tuple(map(met, own)) for address, own in listed["calls"].items()},
        {address: met(own) for address, own in listed["variables"].items()},
        {name: met(own) for name, own in listed["attributes"].items()},
        dict(listed["settings"]),
        {address: tensor(own) for address, own in listed["tensors"].items()},
    )

"""What a file imports, read without parsing it, since parsing a whole project takes too long."""

from __future__ import annotations

import re
from collections.abc import Iterator

from leaflint.source.file import SourceFile
from leaflint.source.statements import places_in_code

_IMPORT = re.compile(r"[ \t]*(?:from\b[ \t]*(\.*)([\w.]*)[ \t]*)?\bimport\b[ \t]*(\([^)]*\)|(?:\\\n|[^\n#;])*)")
_NAME = re.compile(r"(?:^|[(,])[\s\\]*([\w.]+)")
_MAIN_GUARD = re.compile(r"if\b.*__main__")


def imported_names(file: SourceFile) -> Iterator[tuple[str, int]]:
    """Each name that may be a module, with its level."""
    for dots, package, names in (found.groups("") for found in _statements(file, "import", _IMPORT)):
        yield package, len(dots)
        for name in _NAME.findall(re.sub(r"#.*", "", names)):
            yield f"{package}.{name}" if package else name, len(dots)


def has_main_block(file: SourceFile) -> bool:
    return file.may_mention("__main__") and any(_statements(file, "__name__", _MAIN_GUARD))


def _statements(file: SourceFile, word: str, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
    for _, text in file.parts:
        for place in places_in_code(text, word):
            line = text.rfind("\n", 0, place) + 1
            start = max(line, text.rfind(";", line, place) + 1, text.rfind(":", line, place) + 1)
            if found := pattern.match(text, start):
                yield found

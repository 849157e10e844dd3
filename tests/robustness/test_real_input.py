"""Files as people save them, name them and leave them lying about."""

import errno
import json
import os
import random
import re
from pathlib import Path

import pytest

from leaflint.analysis import check_text
from leaflint.fixer import Fixer
from leaflint.source.storage import CODE_LIMIT
from tests.cli.programs import GATE, cloned
from tests.fixtures.labels import CASES
from tests.project.trees import write_tree

NEWER = "type Pair[T] = tuple[T, T]\nprint(t'{Pair}', f'{vars()['Pair']}')\n"
STYLES = {
    "CRLF and a BOM": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR and no last newline": lambda text: text.rstrip().replace("\n", "\r").encode(),
    "tabs and form feeds": lambda text: re.sub(r"(?m)^$", "\f", text).replace("    ", "\t").encode(),
    "a coding line": lambda text: f"# coding: cp1252 €\n{text}".encode("cp1252"),
    "emoji": lambda text: re.sub(r"(?m)^( *)(?=[\w.]+(?:\[.*\])? [-+*]?= )", "\\1'🍂\u2028'; ", text).encode(),
    "newer syntax": lambda text: (NEWER + re.sub(r"(?m)^( *(?:def|class) \w+)", r"\1[T]", text)).encode(),
}


def marked_texts(leaflint, path, data):
    """Each finding's code, with the words under its marks."""
    path.write_bytes(data)
    lines = re.split(r"\r\n|\r|\n", data.decode("utf-8-sig", errors="replace"))

    def words(place):
        covered = lines[place["line"] - 1 : place["end_line"]]
        covered[-1] = covered[-1][: place["end_column"] - 1]
        return "\n".join(covered)[place["column"] - 1 :].replace("'🍂\u2028'; ", "").replace("[T]", "").split()

    findings = json.loads(leaflint("check", "--output-format", "json", str(path)).out)
    return [(f["code"], words(f), *map(words, f["related"])) for f in findings]


@pytest.mark.parametrize("style", STYLES)
def test_the_same_findings_mark_the_same_words(leaflint, tmp_path, style):
    folder = tmp_path / "mes modèles 🍂"
    folder.mkdir()
    cases = [case for case in random.Random(style).sample(CASES, 8) if check_text(case.faulty)]
    assert cases
    for case in cases:
        plain = marked_texts(leaflint, tmp_path / "plain.py", case.faulty.encode())
        assert marked_texts(leaflint, folder / "à b.py", STYLES[style](case.faulty)) == plain, case.name


def test_each_bad_file_is_named_with_its_cause_and_the_good_one_is_checked(leaflint, tmp_path, monkeypatch):
    read_bytes = Path.read_bytes

    def guarded(path):  # No mode would keep root out.
        if path.name == "secret.py":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return read_bytes(path)

    imports = "import binary, huge, loop, pipe, secret\n"
    write_tree(tmp_path, {"good.py": imports + GATE, "secret.py": GATE, "deep.ipynb": "[" * 100_000})
    (tmp_path / "binary.py").write_bytes(random.Random(0).randbytes(5000))
    (tmp_path / "huge.py").write_text("x = 1\n" * 400_000)
    (tmp_path / "loop.py").symlink_to("loop.py")
    (tmp_path / "dangling.py").symlink_to("gone.py")
    (tmp_path / "again").symlink_to(".")
    os.mkfifo(tmp_path / "pipe.py")
    monkeypatch.setattr(Path, "read_bytes", guarded)

    run = leaflint("check", "--output-format", "concise")
    assert (run.status, [line.split(":")[0] for line in run.out.splitlines()]) == (2, ["good.py"])
    causes = dict(re.findall(r"leaflint: (\S+): (.*)", run.err))
    expected = {
        "binary.py": "",
        "dangling.py": "No such file",
        "deep.ipynb": "not a valid notebook",
        "huge.py": "limit of 2 MB",
        "loop.py": "symbolic links",
        "pipe.py": "not a regular file",
        "secret.py": "Permission denied",
    }
    assert causes.keys() == expected.keys()
    assert all(words in causes[name] for name, words in expected.items()), causes


@pytest.mark.parametrize("output", ["full", "concise", "json", "sarif", "github"])
def test_a_name_that_is_not_utf8(leaflint, tmp_path, output):
    try:
        (tmp_path / os.fsdecode(b"caf\xe9.py")).write_text(GATE)
    except OSError:
        pytest.skip("this file system allows no such name")
    run = leaflint("check", "--output-format", output)
    assert (run.status, "caf" in run.out) == (1, True)


def test_a_fix_goes_through_a_link_and_keeps_the_mode(leaflint, tmp_path):
    real = write_tree(tmp_path, {"store/real.py": GATE}) / "store/real.py"
    real.chmod(0o750)
    (tmp_path / "link.py").symlink_to("store/real.py")
    assert leaflint("check", "--fix", "link.py").status == 0
    assert (os.readlink("link.py"), real.stat().st_mode & 0o777) == ("store/real.py", 0o750)
    assert (real.read_text(), os.listdir("store")) == (cloned(GATE), ["real.py"])


def test_a_file_saved_during_a_fix_is_left_alone(leaflint, tmp_path, monkeypatch):
    fix, newer = Fixer.fix, f"{GATE}print('saved meanwhile')\n"

    def fix_while_the_user_saves(fixer, path):
        fix(fixer, path)
        (tmp_path / "a.py").write_text(newer)

    write_tree(tmp_path, {"a.py": GATE, "b.py": GATE})
    monkeypatch.setattr(Fixer, "fix", fix_while_the_user_saves)
    run = leaflint("check", "--fix")
    assert (run.status, "a.py: changed while" in run.err) == (2, True)
    assert [(tmp_path / name).read_text() for name in ("a.py", "b.py")] == [newer, cloned(GATE)]


def test_a_full_disk_leaves_the_file_whole(leaflint, tmp_path, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_tree(tmp_path, {"code/a.py": GATE})
    monkeypatch.setattr(os, "fsync", no_space)
    run = leaflint("check", "--fix", "--no-cache")
    assert (run.status, "No space left" in run.err) == (2, True)
    assert (os.listdir("code"), (tmp_path / "code/a.py").read_text()) == (["a.py"], GATE)


async def test_the_server_takes_windows_uris_and_survives_unusable_text(editor):
    for index, text in enumerate(["\0\1\2", f"x = {'(' * 5000}", f"x = {'-' * 50_000}1", f"x = y{'.z' * 50_000}"]):
        await editor.shows(editor.open(f"untitled:Untitled-{index}", text), "syntax-skipped")
    for uri in ("file:///c%3A/Users/Zo%C3%AB/my%20models/a.py", "file:///D:/work/b.py"):
        (found,) = await editor.shows(editor.open(uri, GATE.replace("\n", "\r\n")), "inplace-saved")
        assert {related.location.uri for related in found.related_information} == {uri}
        editor.apply((await editor.actions(uri, found))[0].edit)
        assert editor.buffers[uri] == cloned(GATE).replace("\n", "\r\n")


async def test_the_server_passes_over_a_huge_buffer_until_it_shrinks(editor, tmp_path):
    padding = f"# {'x' * CODE_LIMIT}\n"
    uri = editor.open(tmp_path / "a.py", GATE + padding)
    await editor.shows(uri)
    assert any("limit of 2 MB" in log.message for log in editor.client.log_messages)
    assert not await editor.hover(uri, "ope|ning =")
    assert not await editor.actions(uri)
    editor.replace(uri, padding, "")
    await editor.shows(uri, "inplace-saved")

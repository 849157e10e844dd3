import pytest

from leaflint.project.codes import CODES
from leaflint.project.project import Project
from leaflint.project.settings import SettingsError
from leaflint.rules.catalog import all_pages
from tests.project.trees import write_tree


def reported(project, name):
    path = project.root / name
    return {code for code in CODES if project.settings_for(path).reports(code, path)}


def test_the_codes_are_those_of_the_rule_pages():
    assert set(all_pages()) == CODES


def test_the_nearest_table_counts(tmp_path):
    files = {
        "pyproject.toml": """
            [tool.leaflint]
            select = ["no-graph", "graph-leak", "grad-none"]
            ignore = ["grad-none"]
            per-file-ignores = { "tests" = ["graph-leak"] }
        """,
        "plain/pyproject.toml": "[not even toml",
        "own/pyproject.toml": "[tool.leaflint]",
    }
    project = Project(write_tree(tmp_path, files))
    assert reported(project, "a.py") == reported(project, "plain/a.py") == {"no-graph", "graph-leak"}
    assert reported(project, "tests/unit/a.py") == {"no-graph"}
    assert reported(project, "own/a.py") == CODES
    assert reported(Project(tmp_path, select=frozenset({"grad-none"})), "a.py") == {"grad-none"}
    assert reported(Project(tmp_path, ignore=frozenset({"no-graph"})), "a.py") == {"graph-leak"}


def test_changed_settings_are_read_again(tmp_path):
    project = Project(tmp_path)
    assert reported(project, "a.py") == CODES
    write_tree(tmp_path, {"pyproject.toml": "\ufeff[tool.leaflint]\r\nselect = []"})
    project.invalidate(tmp_path / "pyproject.toml")
    assert reported(project, "a.py") == set()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("selct = []", "unknown key `selct`; the nearest valid one is `select`"),
        ("per_file_ignores = {}", "`per-file-ignores`"),
        ("ignore = ['graph-leek']", "unknown code `graph-leek`; the nearest valid one is `graph-leak`"),
        ("ignore = 'graph-leak'", "`ignore` must be a list of strings"),
        ("severity = { no-graph = 'warn' }", "`warning`"),
        ("severity = { nograph = 'hint' }", "`no-graph`"),
        ("severity = []", "`severity` must be a table"),
        ("per-file-ignores = { 'a.py' = ['nograph'] }", "`no-graph`"),
        ("exclude = ['!']", "pattern"),
        ("select = = []", "line 2"),
    ],
)
def test_mistakes_are_named(tmp_path, line, message):
    write_tree(tmp_path, {"pyproject.toml": f"[tool.leaflint]\n{line}\n"})
    with pytest.raises(SettingsError, match=f"pyproject.toml: .*{message}"):
        Project(tmp_path).settings_for(tmp_path / "a.py")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("# disable\nselect = []\ndisable = [] #!", "nearest valid one is `ignore`"),
        ("select = [\n'no-graph',\n'no-grap', #!\n]", "`no-grap`"),
        ("ignore = ['no-graph']\n[tool.leaflint.severity]\nno-graph = 'warn' #!", "`warning`"),
        ("[tool.leaflint.per-file-ignores]\n'a.py' = []\n'b.py' = 'no-graph' #!", "list of strings"),
        ("select = []\nexclude = ['!'] #!", "pattern"),
        ("select = []\nignore = = [] #!", "Invalid"),
    ],
)
def test_a_mistake_has_its_line(tmp_path, table, message):
    others = "[project]\ndependencies = ['leaflint']\n[tool.other]\ndisable = []\nexclude = []"
    text = f"{others}\n[tool.leaflint]\n{table}\n"
    write_tree(tmp_path, {"pyproject.toml": text})
    with pytest.raises(SettingsError, match=message) as raised:
        Project(tmp_path).settings_for(tmp_path / "a.py")
    assert text.split("\n")[raised.value.line - 1].endswith("#!")

"""Runs the fixtures on real torch, and holds hovers, inlay hints and lenses to what their tensors and gradients do."""

import ast
import contextlib
import warnings
from collections import defaultdict
from pathlib import Path

import pytest
import torch

from leaflint.analysis import Analysis
from leaflint.ide.collect import collect_facts
from leaflint.project.project import Project

FIXTURES = Path(__file__).parents[2] / "fixtures"
PROGRAMS = sorted(
    path for folder in ("cases", "hovers", "programs/facts") for path in (FIXTURES / folder).rglob("*.py")
)


class Probed(ast.NodeTransformer):
    """Follows each assignment with `look_(value, name, line, column)`, and puts each backward in `watch_(line)`."""

    def visit_Expr(self, node):
        if not (isinstance(node.value, ast.Call) and getattr(node.value.func, "attr", "") == "backward"):
            return node
        (block,) = ast.parse(f"with watch_({node.value.lineno}): pass").body
        block.body = [node]
        return block

    def visit_ClassDef(self, node):
        node.body = [self.visit(member) if isinstance(member, ast.FunctionDef) else member for member in node.body]
        return node

    def visit_Assign(self, node):
        names = [n for n in ast.walk(node.targets[0]) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
        return [node, *(ast.parse(f"look_({n.id}, {n.id!r}, {n.lineno}, {n.col_offset + 1})").body[0] for n in names)]


class Gradients:
    """Which parameters each backward reached, by the names that hovers give them."""

    def __init__(self):
        self.models, self.calls = {}, defaultdict(list)

    def note(self, name, value):
        if isinstance(value, torch.nn.Module):
            self.models.setdefault(name, []).append(value)

    @contextlib.contextmanager
    def watch(self, line):
        named = [
            (f"{root}.{name}", parameter)
            for root, models in self.models.items()
            for model in models
            for name, parameter in model.named_parameters(remove_duplicate=False)
        ]
        reached = set()
        trained = {parameter for _, parameter in named if parameter.requires_grad and parameter.is_leaf}
        hooks = [p.register_hook(lambda grad, p=p: None if grad is None else reached.add(p)) for p in trained]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()
        self.calls[line].append(({name for name, _ in named}, {name for name, p in named if p in reached}, reached))

    def checks(self, fact, site):
        line = fact.span.line
        for existing, names, parameters in self.calls[line]:
            told = (name for name in (*fact.reached, *dict(fact.missed)) if name.partition(".")[0] in self.models)
            for name in (name for name in told if not {"*", "#"} & set(name)):
                yield line, f"{name} exists", True, name in existing
                yield line, f"{name} is reached", name in fact.reached, name in names
            for name in (name for name, _ in fact.missed if "(" in name):
                yield line, f"{name} has a name", True, "nn.Parameter" in name
            if site and site.reach and site.reach.total and names and names >= set(fact.reached) and not fact.possible:
                yield line, "the lens counts", site.reach.total - len(site.reach.missed), len(parameters)
        if site and site.reach:
            yield line, "the lens and the hover both follow it", True, fact.complete or fact.is_followed_at_times
            for label in site.reach.missed:
                ending = f".{label.message.strip('`')}"
                is_told_missed = any(name.endswith(ending) for name, _ in fact.missed)
                is_told_reached = any(name.endswith(ending) for name in (*fact.reached, *fact.possible))
                yield line, f"the hover too misses {ending}", True, is_told_missed or not is_told_reached


def hint_holds(hint, value):
    if hint.startswith("view of"):
        return value._is_view()
    # A cut tensor may be made a leaf of its own by the same statement.
    return {"leaf": value.is_leaf and value.requires_grad, "no grad": not value.requires_grad}.get(hint, value.is_leaf)


def claims_and_truths(path):
    project = Project(path.parent, cache=False)
    file = project.load(path)
    found = collect_facts(file, project)
    facts = {(fact.span.line, fact.span.column): fact for fact in found.tensors if fact.assigned}
    checks, looked, gradients = [], [], Gradients()

    def look(value, name, *place):
        gradients.note(name, value)
        fact = facts.get(place)
        if fact is None or {"at times it is no tensor", "it may be no tensor"} & set(fact.caveats):
            return
        checks.append((place, "tensor", True, isinstance(value, torch.Tensor)))
        if isinstance(value, torch.Tensor):
            checks.append((place, "leaf", fact.leaf, value.is_leaf))
            checks.append((place, "requires grad", fact.requires_grad, value.requires_grad))
            checks.append((place, "view", True if fact.view_of else None, value._is_view()))
            if fact.in_training and torch.is_grad_enabled():
                checks.append((place, "requires grad in training", fact.in_training.requires_grad, value.requires_grad))
            if fact.hint and torch.is_grad_enabled():
                checks.append((place, fact.hint, True, hint_holds(fact.hint, value)))
            is_plain = (fact.in_training or fact).requires_grad is False or (fact.leaf and fact.requires_grad)
            checks.append((place, "has a hint", is_plain or None, fact.hint is not None))
            looked.append((place, fact, value))

    code = compile(ast.fix_missing_locations(Probed().visit(ast.parse(file.text))), str(path), "exec")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Many of the programs are faulty. What was seen before the fault still counts.
        with contextlib.suppress(Exception), torch.enable_grad():
            exec(code, {"__name__": "__main__", "look_": look, "watch_": gradients.watch})
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
        for place, fact, value in looked:
            if fact.grad and "stays None" in fact.grad.text:
                checks.append((place, "no .grad", True, value.grad is None))
    sites = {site.span.line: site for site in Analysis(project).check(path, fixes=False, coverage=True).coverage}
    checks += (check for fact in found.backwards for check in gradients.checks(fact, sites.get(fact.span.line)))
    return [check for check in checks if check[2] is not None]


@pytest.mark.parametrize(
    "family", sorted({path.parent for path in PROGRAMS}), ids=lambda folder: folder.relative_to(FIXTURES).as_posix()
)
def test_no_fact_is_false(family, monkeypatch, tmp_path):
    monkeypatch.setattr("sys.argv", ["program.py"])
    monkeypatch.chdir(tmp_path)
    checks = [(path.name, *check) for path in PROGRAMS if path.parent == family for check in claims_and_truths(path)]
    assert checks
    assert {check for check in checks if check[-2] != check[-1]} == set()

"""How a program is written down changes no finding, and a caller of which little is known hides none."""

import ast
import os
import textwrap
from random import Random

import pytest

from leaflint.analysis import check_text
from tests.explore import rewrites, uncalled_programs
from tests.fixtures.labels import CASES, CORRECT, PROGRAMS

TEXTS = {case.name: case.faulty for case in CASES} | CORRECT | {program.name: program.text for program in PROGRAMS}
SAMPLE_SIZE = int(os.environ.get("LEAFLINT_REWRITTEN_FIXTURES", "40"))
REWRITES = [rewrites.with_comments, rewrites.respaced, rewrites.with_brackets, rewrites.renamed]


def findings(text):
    return sorted((f.span.line, f.code, f.severity) for f in check_text(text))


def sample():
    """A new fixture displaces one at most."""
    return sorted(TEXTS, key=lambda name: Random(name).random())[:SAMPLE_SIZE]


@pytest.mark.parametrize("name", sample())
def test_a_rewrite_changes_no_finding(name):
    text = ast.unparse(ast.parse(TEXTS[name])) + "\n"
    expected = findings(text)
    for rewrite in REWRITES:
        changed = rewrite(text, Random(name))
        assert rewrite is rewrites.renamed or ast.dump(ast.parse(changed)) == ast.dump(ast.parse(text))
        assert findings(changed) == expected, f"{rewrite.__name__}:\n{changed}"


UNCALLED = {name: text for name, text in TEXTS.items() if name.startswith("no-caller/")}
UNCALLED |= {name: program.text for name, program in uncalled_programs.ALL.items()}


@pytest.mark.parametrize("name", UNCALLED)
def test_an_alias_or_an_unrelated_statement_changes_no_finding_in_code_that_nothing_calls(name):
    text = ast.unparse(ast.parse(UNCALLED[name])) + "\n"
    expected = findings(text)
    for rewrite in (rewrites.renamed, rewrites.with_direct_imports, rewrites.with_unrelated_statements):
        changed = rewrite(text, Random(name))
        assert findings(changed) == expected, f"{rewrite.__name__}:\n{changed}"


@pytest.mark.parametrize("rewrite", [rewrites.with_direct_imports, rewrites.with_unrelated_statements])
def test_a_rewrite_of_imports_or_statements_changes_a_function(rewrite):
    text = "import torch\ndef gate(x):\n    return torch.sigmoid(x)\n"
    assert rewrite(text, Random(0)).split("\n")[2] != text.split("\n")[2]


@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_rewrite_changes_the_text(rewrite):
    text = ast.unparse(ast.parse(TEXTS["unknown/trainer_object_never_clears"])) + "\n"
    changed = rewrite(text, Random(0))
    assert sum(old != new for old, new in zip(text.split("\n"), changed.split("\n"), strict=True)) > 5


FORWARD = "loss = F.mse_loss(model(batch), batch)"
FAULTY_TURNS = {
    "never steps": ("step-order", f"optimizer.zero_grad(); {FORWARD}; loss.backward()"),
    "clears too late": ("step-order", f"{FORWARD}; loss.backward(); optimizer.zero_grad(); optimizer.step()"),
    "never clears": ("missing-zero-grad", f"{FORWARD}; loss.backward(); optimizer.step()"),
    "backward twice": ("second-backward", f"optimizer.zero_grad(); {FORWARD}; loss.backward(); loss.backward()"),
    "rewraps": (
        "silent-cut",
        f"optimizer.zero_grad(); {FORWARD}; loss = torch.tensor(loss.item(), requires_grad=True); loss.backward(); "
        "optimizer.step()",
    ),
    "keeps a total": (
        "graph-leak",
        f"optimizer.zero_grad(); {FORWARD}; loss.backward(); optimizer.step(); total += loss",
    ),
    "normalises in place": (
        "inplace-saved",
        "optimizer.zero_grad(); y = model(batch); y /= y.norm(); y.sum().backward(); optimizer.step()",
    ),
}
MODELS = [
    "zoo.build(cfg)",
    "getattr(zoo, cfg.arch)(cfg.width)",
    "torch.load(cfg.path)",
    "zoo.wrap(zoo.MODELS[cfg.arch](**cfg.options)).to(cfg.device)",
    "cfg.model",
]
OPTIMIZERS = [
    "zoo.optimizer_for(model, cfg)",
    "torch.optim.SGD(model.parameters(), lr=cfg.lr)",
    "getattr(torch.optim, cfg.optimizer)(zoo.groups(model))",
    "cfg.optimizers['main']",
]
SET_UP = [
    "zoo.watch(model)",
    "torch.save(model, cfg.path)",
    "model, optimizer = zoo.prepare(model, optimizer)",
    "zoo.Hooks(model, optimizer).install()",
    "if cfg.resume: zoo.restore(model, optimizer)",
    "if zoo.is_done(cfg): return",
    "while zoo.waits(): zoo.poll(model)",
    "cfg.callback(locals())",
]
AROUND = [
    "for epoch in range(cfg.epochs):",
    "while zoo.goes_on(model):",
    "with zoo.session(cfg):",
    "if cfg.mode == zoo.TRAIN:",
    "if zoo.rank() in cfg.ranks and not cfg.dry:",
    "for cfg in zoo.sweep(cfg):",
]


def caller(random):
    call = "fit(model, optimizer, zoo.batches(cfg))\nzoo.report(model, optimizer)"
    for header in random.sample(AROUND, random.randint(0, 3)):
        call = f"{header}\n{textwrap.indent(call, '    ')}"
    lines = [f"model = {random.choice(MODELS)}", f"optimizer = {random.choice(OPTIMIZERS)}"]
    body = "\n".join([*lines, *random.sample(SET_UP, 3), call])
    return f"def main(cfg):\n{textwrap.indent(body, '    ')}\n" + random.choice(["", "main(zoo.settings())\n"])


@pytest.mark.parametrize("fault", FAULTY_TURNS)
def test_a_caller_full_of_unknowns_hides_no_fault(fault):
    code, turn = FAULTY_TURNS[fault]
    alone = "import torch, zoo\nimport torch.nn.functional as F\ndef fit(model, optimizer, batches):\n    total = 0\n"
    alone += "    for batch in batches:\n" + textwrap.indent(turn.replace("; ", "\n"), " " * 8) + "\n"
    expected = [found[:2] for found in findings(alone)]
    assert [found_code for _, found_code in expected] == [code]
    for seed in range(10):
        text = alone + caller(Random(f"{fault} {seed}"))
        assert [found[:2] for found in findings(text)] == expected, text

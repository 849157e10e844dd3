"""Rewrites of a program that leave its meaning as it is. They keep the lines of one that `ast.unparse` wrote."""

import ast
import builtins
import io
import tokenize
from itertools import pairwise

import torch

REMARKS = [
    "optimizer.zero_grad()",
    "loss.backward(); optimizer.step()",
    "with torch.no_grad(): x += y.detach()",
    "requires_grad = False; p.grad = None; model.eval()",
    "global cache_clear, create_graph=True, inplace=True",
]
UNRELATED = [
    "print(other_numpy.zeros(1).data, other_numpy.zeros(1).item())",
    "other_torch.zeros(2, 2).fill_diagonal_(1.0)",
    "print(other_torch.ones(2).detach().cpu().numpy().tolist())",
    "print(other_torch.no_grad, other_torch.inference_mode, other_torch.long)",
]
MISLEADING = ["zero_grad", "gradient", "backward", "step", "detach", "loss", "optimizer", "no_grad", "eval", "v"]
_OWNERS = (torch.Tensor, torch.nn.Linear(1, 1), torch.optim.Optimizer, torch.autograd.Function, dict, list)
_TAKEN = {name for owner in (*_OWNERS, torch, torch.nn.functional) for name in dir(owner)} | {"automatic_optimization"}
_SPACED = {"=", "+=", "-=", "*=", "/=", "+", "-", "*", "/", "@", "%", "==", ",", ".", "(", ")", "[", "]"}


def with_comments(text, random):
    ends = [token.start for token in _tokens(text) if token.type in (tokenize.NEWLINE, tokenize.NL) and token.string]
    return _edited(text, [(end, end, f"  # {random.choice(REMARKS)}") for end in ends])


def respaced(text, random):
    """Takes away the spaces around operators, or puts in more."""
    tokens = [token for token in _tokens(text) if token.string.strip()]
    edits = []
    for left, right in pairwise(tokens):
        is_operator = [token.string in _SPACED for token in (left, right)]
        if left.end[0] == right.start[0] and any(is_operator):
            edits.append((left.end, right.start, " " * random.choice([1, 2] if all(is_operator) else [0, 0, 2])))
    return _edited(text, edits)


def with_brackets(text, random):
    tree, lines = ast.parse(text), text.split("\n")
    fixed = {
        inner for node in ast.walk(tree) if isinstance(node, ast.JoinedStr | ast.pattern) for inner in ast.walk(node)
    }
    edits = []
    for node in ast.walk(tree):
        is_value = isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.BinOp | ast.Compare)
        if not is_value or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load) or node in fixed:
            continue
        if random.random() < 0.4 and lines[node.lineno - 1].isascii() and lines[node.end_lineno - 1].isascii():
            start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
            edits += [(start, start, "("), (end, end, ")")]
    return _edited(text, edits)


def renamed(text, random):
    """Gives new names to variables, functions, classes, attributes of `self`, and what is imported."""
    tree = ast.parse(text)
    variables, attributes = _own_names(tree)
    new = {name: f"{random.choice(MISLEADING)}_{at}" for at, name in enumerate(sorted(variables | attributes))}
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name) if name in variables:
                node.id = new[name]
            case ast.arg(arg=name) if name in variables:
                node.arg = new[name]
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.ExceptHandler(name=name) if (
                name in variables
            ):
                node.name = new[name]
            case ast.Attribute(attr=name) if name in attributes:
                node.attr = new[name]
            case ast.alias() if (node.asname or node.name) in variables:
                node.asname = new[node.asname or node.name]
            case ast.Global() | ast.Nonlocal():
                node.names = [new[name] if name in variables else name for name in node.names]
    return ast.unparse(tree) + "\n"


def with_direct_imports(text, random):
    """Imports each function of torch under a name of its own, in place of `torch.name` and `F.name`."""
    tree, imported = ast.parse(text), {}
    modules = {
        alias.asname or alias.name: alias.name
        for node in tree.body
        if isinstance(node, ast.Import)
        for alias in node.names
        if alias.name in ("torch", "torch.nn.functional")
    }
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(ast.Name(module), name)) if module in modules:
                new = imported.setdefault((modules[module], name), f"{random.choice(MISLEADING)}_{len(imported)}")
                node.func = ast.Name(new, ast.Load())
    return _on_the_first_line(ast.unparse(tree), [f"from {m} import {n} as {new}" for (m, n), new in imported.items()])


def with_unrelated_statements(text, random):
    """Puts one before a statement of each function, on the same line."""
    edits = []
    for function in (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)):
        if simple := [each for each in function.body if isinstance(each, ast.Assign | ast.AugAssign | ast.Return)]:
            statement = random.choice(simple)
            start = statement.lineno, statement.col_offset
            edits.append((start, start, f"{random.choice(UNRELATED)}; "))
    return _on_the_first_line(_edited(text, edits), ["import numpy as other_numpy", "import torch as other_torch"])


def _on_the_first_line(text, imports):
    return "; ".join([*imports, text.rstrip("\n")]) + "\n" if text.startswith(("import ", "from ")) else text


def _own_names(tree):
    """Those that nothing else relies on: no text, keyword argument, base class or library."""
    nodes = list(ast.walk(tree))
    texts = " ".join(node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    members = {
        getattr(each, "name", None) or getattr(each, "id", None)
        for node in nodes
        if isinstance(node, ast.ClassDef)
        for statement in node.body
        for each in ([statement] if isinstance(statement, ast.FunctionDef) else ast.walk(statement))
    }
    kept = members | {node.arg for node in nodes if isinstance(node, ast.keyword)} | set(dir(builtins))
    kept |= {
        node.name.partition(".")[0]
        for node in nodes
        if isinstance(node, ast.alias) and not node.asname and "." in node.name
    }
    variables = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    variables |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    variables |= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    variables |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    stores = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    attributes = {node.attr for node in stores if getattr(node.value, "id", "") == "self"} - _TAKEN
    return tuple(
        {name for name in names - kept if name.isidentifier() and name not in texts}
        for names in (variables, attributes)
    )


def _tokens(text):
    """Without those inside formatted strings, which newer Pythons split."""
    depth = 0
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        kind = tokenize.tok_name[token.type]
        depth -= kind == "FSTRING_END"
        if not depth:
            yield token._replace(string="f") if kind == "FSTRING_END" else token
        depth += kind == "FSTRING_START"


def _edited(text, edits):
    lines = text.split("\n")
    for (line, start), (_, end), new in sorted(edits, reverse=True):
        lines[line - 1] = lines[line - 1][:start] + new + lines[line - 1][end:]
    return "\n".join(lines)

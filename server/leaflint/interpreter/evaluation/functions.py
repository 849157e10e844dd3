"""Runs a function of the project."""

from __future__ import annotations

import ast
from typing import Final

from leaflint.index import signs, syntax
from leaflint.index.syntax import FunctionNode
from leaflint.interpreter.evaluation import annotations as annotated
from leaflint.interpreter.evaluation import calls, expressions, generators, refusals, statements
from leaflint.interpreter.state.errors import Overdue, Raised
from leaflint.interpreter.state.frames import Call, Frame
from leaflint.interpreter.state.machine import MAX_DEPTH, Machine
from leaflint.interpreter.state.values import MISSING, Extent, Function, Seq, Symbol, Table, Value

_DEEPEST_RECURSION: Final = 4
_STEPS_FOR_HOUSEKEEPING: Final = 60


def run(m: Machine, function: Function, call: Call) -> Value:
    if not (m.hurries_housekeeping and _is_housekeeping(m, function, call)):
        return _run(m, function, call)
    try:
        with m.at_most(_STEPS_FOR_HOUSEKEEPING, function.node):
            return _run(m, function, call)
    except Overdue:
        if m.steps > m.deadline:
            raise
        return calls.opaque(m, function, call)


def _is_housekeeping(m: Machine, function: Function, call: Call) -> bool:
    """A constructor calls on another file, and the checked one makes no use of the result."""
    caller, statement = m.frame.function, m.statement
    if caller is None or caller.name != "__init__" or function.name == "__init__" or function.namespace.file is m.file:
        return False
    return caller.namespace.file is not m.file or (type(statement) is ast.Expr and statement.value is call.node)


def _run(m: Machine, function: Function, call: Call) -> Value:
    node = function.node
    if m.steps > m.deadline:
        raise Overdue
    trains = signs.leads_to_training(function.namespace.file, node)
    if (m.exhausted and not (trains and m.has_steps_left)) or m.frame.depth >= MAX_DEPTH:
        m.give_up(f"the call of {function.name} is out of budget", call.node)
        return calls.opaque(m, function, call)
    if _is_abstract(node) or _recurses_blindly(m, function, call):
        return calls.opaque(m, function, call)
    m.reached.add(node)
    frame = Frame(function.namespace, {}, function.closure, function, m.site(call.node), m.frame.depth + 1)
    frame.receiver = call.arguments[0] if call.arguments else None
    frame.is_main_line = trains or (m.frame.depth == 0 and m.iteration is None and m.frame.is_main_line)
    m.frames.append(frame)
    saved, decided = (m.frame, m.statement), len(m.path.decisions)
    m.frame = frame
    try:
        _bind(m, function, call, frame.variables)
        if isinstance(node, ast.Lambda):
            m.statement = _lambda_statement(node)
            m.step(m.statement)
            return expressions.evaluate(m, node.body)
        if syntax.is_generator(node):
            return generators.start(m, frame, node.body)
        statements.execute(m, node.body)
        return annotated.declared(m, frame.result, node.returns)
    except Raised as raised:
        if raised.kind != "NotImplementedError":
            if not _may_go_on_after(m, frame, raised, after_a_guess=len(m.path.decisions) > decided):
                raise
            m.domain.pass_over(node, call.node)
    finally:
        m.frame, m.statement = saved
    return calls.opaque(m, function, call)  # For an abstract method, some subclass does the work.


def _may_go_on_after(m: Machine, frame: Frame, raised: Raised, after_a_guess: bool) -> bool:
    """Another file's code has raised, and nothing expects it. A guess about what it is given was probably wrong."""
    caller = frame.caller
    if caller is None or caller.catching or raised.kind == "SystemExit":
        return False
    is_set_up = caller.file is m.file and caller.frame.is_main_line and not frame.is_main_line and not m.is_program
    return (after_a_guess or is_set_up) and frame.namespace.file not in (caller.file, m.file)


@syntax.per_node
def _lambda_statement(node: ast.Lambda) -> ast.stmt:
    return ast.copy_location(ast.Return(node.body), node.body)


@syntax.per_node
def _is_abstract(node: FunctionNode) -> bool:
    """Whether it only holds the place of a subclass's method."""
    if isinstance(node, ast.Lambda):
        return False
    return any(syntax.last_name(decorator).startswith("abstract") for decorator in node.decorator_list) and all(
        isinstance(statement, ast.Pass) or isinstance(getattr(statement, "value", statement), ast.Constant | None)
        for statement in node.body
    )


def _recurses_blindly(m: Machine, function: Function, call: Call) -> bool:
    depth = 0
    frame = m.frame
    while frame.caller is not None:
        depth += frame.function is not None and frame.function.node is function.node
        frame = frame.caller.frame
    return depth >= _DEEPEST_RECURSION or (depth > 1 and any(isinstance(v, Symbol) for v in call.arguments))


@syntax.per_node
def parameters(arguments: ast.arguments) -> list[tuple[ast.arg, ast.expr | None, bool]]:
    """Each named parameter, with its default and whether it can be passed by position."""
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + list(arguments.defaults)
    return [
        *((parameter, default, True) for parameter, default in zip(positional, defaults, strict=True)),
        *((p, default, False) for p, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)),
    ]


def _bind(m: Machine, function: Function, call: Call, variables: dict[str, Value]) -> None:
    signature = function.node.args
    given, keywords = call.arguments, dict(call.keywords)
    used = 0
    for parameter, default, by_position in parameters(signature):
        if by_position and used < len(given):
            value = given[used]
            used += 1
        elif (value := keywords.pop(parameter.arg, MISSING)) is not MISSING:
            pass
        elif default is None:
            refusals.check_call(m, function, call, f"is not given its argument `{parameter.arg}`")
            value = annotated.required_argument(m, function, parameter)
        elif call.more_keywords or (call.more_arguments and by_position):
            value = annotated.optional_argument(m, function, parameter, default_value(m, function, default))
        else:
            value = default_value(m, function, default)
        if m.lessons and isinstance(value, Symbol):
            value = m.domain.recall_value(parameter, value)
        variables[parameter.arg] = value
        if m.observer is not None:
            m.observer(parameter, value)
    if used < len(given) and signature.vararg is None:
        refusals.check_call(m, function, call, "is given too many arguments")
    if keywords and signature.kwarg is None:
        refusals.check_call(m, function, call, f"cannot take the argument `{next(iter(keywords))}`")
    if signature.vararg is not None:
        extent = Extent.OPEN if call.more_arguments else Extent.EXACT
        variables[signature.vararg.arg] = Seq("tuple", given[used:], extent)
    if signature.kwarg is not None:
        extent = Extent.OPEN if call.more_keywords else Extent.EXACT
        variables[signature.kwarg.arg] = Table({key: (key, item) for key, item in keywords.items()}, extent, m.clock)


def default_value(m: Machine, function: Function, default: ast.expr) -> Value:
    if isinstance(default, ast.Constant):
        return default.value
    if default not in function.defaults:
        function.defaults[default] = evaluate_where_defined(m, function, default)
    return function.defaults[default]


def evaluate_where_defined(m: Machine, function: Function, node: ast.expr) -> Value:
    saved = m.frame
    scope = function.owner.frame if function.owner is not None else function.closure
    m.frame = Frame(function.namespace, {}, scope, depth=saved.depth + 1)
    try:
        return expressions.evaluate(m, node)
    finally:
        m.frame = saved


def last_return(m: Machine, function: FunctionNode) -> ast.Return | None:
    """The last `return` of a function that this run has been through."""
    body = [] if isinstance(function, ast.Lambda) else list(syntax.statements_in(function.body))
    return next((s for s in reversed(body) if isinstance(s, ast.Return) and s in m.executed), None)

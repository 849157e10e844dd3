"""Reads a function's outline in one pass over its statements."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from leaflint.explore.entry_points import calls
from leaflint.explore.entry_points.calls import GraphEffect
from leaflint.explore.entry_points.outline import (
    NO_SOURCES,
    OWN_PART,
    PLAIN_DATA,
    Flow,
    Outline,
    either,
    is_own_part,
    joined,
)
from leaflint.index import syntax
from leaflint.index.assignments import is_in_place_method, may_be_true, may_write_a_tensor
from leaflint.index.facts import facts_of
from leaflint.index.signs import Signs
from leaflint.model.ops import traits
from leaflint.model.ops.opdata import tensor_attributes

Function = ast.FunctionDef | ast.AsyncFunctionDef


def outline_of(file: Signs, function: Function) -> Outline:
    known = _outlines(file)
    if function not in known:
        reader = _Reader(file, function)
        known[function] = reader.outline  # A recursive call finds as much as has been read.
        reader.read(function.body)
        reader.outline.unflagged = _unflagged_arguments(file, function)
    return known[function]


@syntax.per_node
def _outlines(file: Signs) -> dict[Function, Outline]:
    return {}


def _unflagged_arguments(file: Signs, function: Function) -> set[str]:
    facts = facts_of(function)
    if "requires_grad" not in facts.assigned and "requires_grad_" not in facts.calls:
        return set()
    found, other_uses = set(), set()
    for node in ast.walk(function):
        match node:
            case ast.Call(ast.Attribute(ast.Name(name), "requires_grad_"), [ast.Constant(False)]):
                found.add(name)
            case ast.Assign([ast.Attribute(ast.Name(name), "requires_grad")], ast.Constant(False)):
                found.add(name)
            case ast.Attribute(ast.Name(name), attribute) if attribute not in tensor_attributes():
                other_uses.add(name)
            case ast.arg(name, ast.expr() as annotation) if not calls.names_a_tensor(file, annotation):
                other_uses.add(name)
    return found - other_uses


class _Reader:
    def __init__(self, file: Signs, function: Function) -> None:
        parameters = [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]
        self._file, self._function = file, function
        self._self = parameters.pop(0).arg if parameters and file.is_method(function) else ""
        self.outline = Outline([each.arg for each in parameters])
        self.outline.tensors = {each.arg for each in parameters if calls.names_a_tensor(file, each.annotation)}
        self._variables = {name: Flow(frozenset({name}), NO_SOURCES, name) for name in self.outline.arguments}
        self._unsaved: set[str] = set()
        """The variables that hold a new tensor which no op can have saved yet, and which is safe to write to."""
        self._records = not any(calls.switches_grad_mode(file, each) for each in function.decorator_list)
        self._statement: ast.stmt = function

    def read(self, statements: Iterable[ast.stmt]) -> None:
        for self._statement in statements:
            self._read_statement(self._statement)

    def _read_statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                flow = self._flow(value)
                for target in syntax.targets_of(statement):
                    self._assign(target, flow, self._records and calls.gives_unsaved_tensor(self._file, value))
            case ast.AugAssign(target, operator, value):
                is_sum, given = isinstance(operator, ast.Add | ast.Sub), self._flow(value)
                is_safe = self._write(target, may_write_a_tensor(self._function, statement))
                self._store(target, self._operation(operator, self._flow(target), given), is_safe and is_sum)
            case ast.Return(ast.expr() as value):
                flow = self._flow(value)
                self.outline.returned |= flow.live
                self.outline.cut_off |= flow.cut - flow.live
            case ast.Expr(ast.Call(ast.Attribute(holder)) as call) if self._variable(holder) in self._variables:
                if (flow := self._flow(call)) is not PLAIN_DATA:  # As in `parts.append(x)` or `x.detach_()`.
                    self._variables[self._variable(holder)] = flow
            case ast.Expr(value):
                self._flow(value)
            case ast.With(items, body):
                before = self._records
                self._records &= not any(calls.switches_grad_mode(self._file, each.context_expr) for each in items)
                self.read(body)
                self._records = before
            case ast.If(_, body, orelse):
                self._branches(body, orelse)
            case ast.For() | ast.While():
                for target in syntax.targets_of(statement):
                    self._assign(target, self._flow(getattr(statement, "iter", target)), False)
                # A write may come after a use of the turn before.
                self._unsaved -= self._used_in(statement)
                self.read(statement.body)
            case _ if not isinstance(statement, ast.ClassDef):
                for block in syntax.blocks(statement):
                    self.read(block)

    def _branches(self, body: list[ast.stmt], orelse: list[ast.stmt]) -> None:
        start, unsaved, ends = self._variables, self._unsaved, []
        for block in (body, orelse):
            self._variables, self._unsaved = dict(start), set(unsaved)
            self.read(block)
            ends += [] if syntax.leaves(block) else [(self._variables, self._unsaved)]
        self._variables, self._unsaved = ends[0] if ends else (start, unsaved)
        for variables, unsaved in ends[1:]:
            self._unsaved &= unsaved
            for name, other in variables.items():
                if (flow := self._variables.setdefault(name, other)) is not other:
                    self._variables[name] = either(flow, other)

    def _used_in(self, loop: ast.For | ast.While) -> set[str]:
        """The variables that it does more with than fill them and add to them."""
        values = (getattr(each, "value", None) for each in syntax.statements_in(loop.body)) if self._unsaved else ()
        used = [facts_of(value) for value in values if value is not None]
        return {name for facts in used for name in (*facts.names, *(OWN_PART + each for each in facts.attributes))}

    def _variable(self, node: ast.expr) -> str:
        if type(node) is ast.Name:
            return node.id
        is_own = type(node) is ast.Attribute and type(node.value) is ast.Name and node.value.id == self._self
        return OWN_PART + node.attr if type(node) is ast.Attribute and is_own else ""

    def _assign(self, target: ast.expr, flow: Flow, is_unsaved: bool) -> None:
        if isinstance(target, ast.Subscript):
            is_unsaved = self._write(target, may_write_a_tensor(self._function, target))
            flow = joined([self._flow(target.value), flow])
        elif isinstance(target, ast.Attribute) and target.attr == "data":
            self.outline.dropped |= self._cut(flow).cut
        self._store(target, flow, is_unsaved)

    def _store(self, target: ast.expr, flow: Flow, is_unsaved: bool) -> None:
        if name := self._variable(_whole(target)):
            self._variables[name] = flow
            (self._unsaved.add if is_unsaved else self._unsaved.discard)(name)
            if flow.live and is_own_part(name) and name.removeprefix(OWN_PART) in calls.buffer_names(self._file):
                self.outline.carried.add(self._statement)

    def _write(self, target: ast.expr, may_be_a_tensor: bool = True) -> bool:
        """True if no op can have saved the target. Another object's attribute is taken for no tensor."""
        whole = _whole(target)
        name = self._variable(whole)
        is_foreign = not name and isinstance(whole, ast.Attribute) and not any(map(is_own_part, self._flow(whole).live))
        if may_be_a_tensor and name not in self._unsaved and not is_foreign:
            self.outline.writes.add(self._statement)
        return name in self._unsaved

    def _flow(self, node: ast.expr) -> Flow:
        match node:
            case ast.Name(name):
                self._unsaved.discard(name)
                return self._variables.get(name, PLAIN_DATA)
            case ast.Constant() | ast.JoinedStr():
                return PLAIN_DATA
            case ast.Call():
                return self._computed(self._call(node))
            case ast.Attribute():
                return self._attribute(node)
            case ast.BinOp(left, operator, right):
                return self._operation(operator, self._flow(left), self._flow(right))
            case ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE() | ast.Eq() | ast.NotEq()], [right]):
                return self._cut(joined([self._flow(left), self._flow(right)]))
            case ast.Compare():
                return PLAIN_DATA
            case ast.Subscript(whole, index):
                return joined([self._flow(whole), Flow(NO_SOURCES, self._flow(index).cut)])
            case ast.IfExp(_, body, orelse):
                return either(self._flow(body), self._flow(orelse))
            case ast.ListComp() | ast.GeneratorExp() | ast.DictComp():
                for clause in node.generators:
                    self._variables |= dict.fromkeys(syntax.names_used(clause.target), self._flow(clause.iter))
                return self._flow(node.value if isinstance(node, ast.DictComp) else node.elt)
        return joined([self._flow(each) for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)])

    def _computed(self, flow: Flow) -> Flow:
        return flow if self._records else self._cut(flow)

    def _cut(self, flow: Flow) -> Flow:
        if flow.live:
            self.outline.cuts[self._statement] = self.outline.cuts.get(self._statement, NO_SOURCES) | flow.live
        return Flow(NO_SOURCES, flow.cut | flow.live)

    def _operation(self, operator: ast.operator, left: Flow, right: Flow) -> Flow:
        for term, rest in ((left, right), (right, left)) if isinstance(operator, ast.Add | ast.Sub) else ():
            if term.cut and rest.live and self._has_no_graph(term):
                self.outline.dropped |= term.cut & rest.live
        return self._computed(joined([left, right]))

    def _has_no_graph(self, flow: Flow) -> bool:
        """Later arguments are mostly labels and weights."""
        return flow.live.issubset(self.outline.arguments[1:])

    def _attribute(self, node: ast.Attribute) -> Flow:
        name = self._variable(node)
        self._unsaved.discard(name)
        if name in self._variables:
            return self._variables[name]
        if node.attr in calls.parameter_names(self._file):
            return Flow(frozenset({OWN_PART + node.attr}))
        if name or traits.only_describes(node.attr):
            return PLAIN_DATA
        flow = self._flow(node.value)
        return self._cut(flow) if node.attr == "data" else flow

    def _call(self, call: ast.Call) -> Flow:
        callee = root = call.func
        while isinstance(root, ast.Attribute):
            root = root.value
        dotted = "" if self._variable(root) in self._variables else calls.imported_name(self._file, callee)
        part = self._own_part(callee)
        method = callee.attr if isinstance(callee, ast.Attribute) and not (dotted or part) else ""
        effect = calls.effect_of(self._file, call, dotted, method)
        if effect is GraphEffect.IGNORES_VALUES and method:
            return PLAIN_DATA
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        if not (dotted or part):
            given.insert(0, callee.value if isinstance(callee, ast.Attribute) else callee)
        switched_on = (may_be_true(keyword.value) for keyword in call.keywords if keyword.arg == "inplace")
        if given and (is_in_place_method(method or dotted) or any(switched_on)):
            self._write(given[0])
        operands = [self._flow(each) for each in given]
        self._note_operands(dotted, method, operands)
        flow = joined(operands)
        if flow.live and self._records:
            self.outline.passes_graphs_to.add(syntax.last_name(callee))
            if part == OWN_PART + "register_buffer" or (
                dotted == "builtins.setattr" and calls.buffer_names(self._file)
            ):
                self.outline.carried.add(self._statement)
        if not dotted and (helper := self._file.functions.only_one_called(callee, self._self)) is not None:
            return self._through(outline_of(self._file, helper), flow, operands[not part :])
        if (inner := self._file.functions.run_by_part(part.removeprefix(OWN_PART))) is not None:
            outline = outline_of(self._file, inner)
            if operands and outline.arguments and outline.arguments[0] in outline.cut_off:
                has_weights = any(map(is_own_part, outline.returned))
                return joined([self._cut(flow), Flow(frozenset({part})) if has_weights else PLAIN_DATA])
        if effect is GraphEffect.LEAVES_AUTOGRAD:
            self.outline.dropped |= flow.live
        if effect is GraphEffect.KEEPS_GRAPH:
            return joined([flow, Flow(frozenset({part}))]) if part else flow
        return PLAIN_DATA if effect is GraphEffect.IGNORES_VALUES else self._cut(flow)

    def _note_operands(self, dotted: str, method: str, operands: list[Flow]) -> None:
        if not operands:
            return
        first, op = operands[0], calls.op_of(dotted, "")
        if op is not None or traits.is_only_on_tensors(method):
            self.outline.tensors.update(each.subject for each in operands[: len(op.gradients) if op else 1])
        if op is not None and traits.is_loss(dotted) and first.subject and not any(map(is_own_part, first.live)):
            self.outline.predictions.add(first.subject)

    def _through(self, helper: Outline, given: Flow, by_position: list[Flow]) -> Flow:
        """The result of another function of the file."""
        passed = dict(zip(helper.arguments, by_position, strict=False))
        self.outline.tensors.update(flow.subject for name, flow in passed.items() if name in helper.tensors)
        self.outline.dropped.update(*(flow.live for name, flow in passed.items() if name in helper.dropped))
        self.outline.dropped.update(filter(is_own_part, helper.dropped))
        lost = self._cut(joined([flow for name, flow in passed.items() if name in helper.cut_off])).cut
        live = (given.live - lost).union(filter(is_own_part, helper.returned))
        return Flow(live, given.cut.union(lost, filter(is_own_part, helper.cut_off)), given.subject)

    def _own_part(self, callee: ast.expr) -> str:
        """`self.encoder` for `self.encoder(...)`, `self.blocks[i](...)`, or a loop's `block(...)`."""
        if isinstance(callee, ast.Name):
            return OWN_PART + callee.id if callee.id in self._variables else ""
        name = self._variable(_whole(callee))
        return name if is_own_part(name) else ""


def _whole(node: ast.expr) -> ast.expr:
    """`a` for `a[i][j]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return node

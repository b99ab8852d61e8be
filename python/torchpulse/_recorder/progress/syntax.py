"""What the source says of the loops around a line: how each can end, and what counts its turns."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_ENDINGS = ("exit", "quit", "sys.exit", "os._exit")
_OPPOSITES = {ast.Lt: ast.GtE, ast.LtE: ast.Gt, ast.NotEq: ast.Eq}

Loop = ast.For | ast.AsyncFor | ast.While


@dataclass
class Counter:
    """`value >= limit`, or `>`, of a value that one line of the loop raises."""

    name: str
    value: ast.expr
    limit: ast.expr
    strictly: bool
    rises_first: bool  # from the step's line on, it is raised before it is tested


@dataclass
class Exit:
    """A way out of some of the loops. It is taken when all of its conditions hold."""

    loops: range  # as indices of Place.loops
    fixed: list[ast.expr]  # the conditions that no line of the loop changes
    counter: Counter | None  # if that is the only other one


@dataclass
class Place:
    loops: list[Loop] = field(default_factory=list)  # the outermost first
    unsettled: list[frozenset[str]] = field(default_factory=list)  # for each, the names that do not describe it
    exits: list[Exit] = field(default_factory=list)
    bars: list[tuple[ast.expr, bool]] = field(default_factory=list)  # may be tqdm's, and whether updated after the step
    hidden_loop: bool = False  # the line is a comprehension's
    conditional: bool = False  # an `if` or a `continue` may leave the line out
    shared: bool = False  # another part of the loops may take steps too


def place_of(body: list[ast.stmt], line: int) -> Place:
    path = list(_path_to(body, line))
    place = Place()
    for statement, inside in path:
        # Neither the `else` of a loop nor the expression of a `for` is repeated.
        is_repeated = isinstance(statement, ast.While) if inside is None else inside is getattr(statement, "body", None)
        if isinstance(statement, _LOOPS) and is_repeated:
            place.unsettled.append(_unsettled_names(statement, place.loops))
            place.loops.append(statement)
        place.conditional |= isinstance(statement, ast.If | ast.Match | ast.ExceptHandler) and bool(place.loops)
    if path and path[-1][1] is None:
        own = [part for part in ast.iter_child_nodes(path[-1][0]) if not isinstance(part, ast.stmt)]
        place.hidden_loop = any(isinstance(node, _COMPREHENSIONS) for part in own for node in _walk(part))
    if place.loops:
        _Loops(place, line).read(path[-1][0])
    return place


def inside_with(body: list[ast.stmt], line: int, with_line: int) -> list[ast.stmt]:
    """The block around `line` of the `with` that begins at `with_line`, or else all of `body`."""
    for statement, inside in _path_to(body, line):
        if isinstance(statement, ast.With) and inside and statement.lineno <= with_line < inside[0].lineno:
            return inside
    return body


def is_always_reached(body: list[ast.stmt], line: int) -> bool:
    """Whether each call of the function comes to the line, unless it raises."""
    branches = any(isinstance(part, ast.If | ast.Match | ast.ExceptHandler) for part, _ in _path_to(body, line))
    returns = (node for part in body for node in _walk(part) if isinstance(node, ast.Return))
    return not branches and not any((node.end_lineno or 0) < line for node in returns)


def _names_set_in(parts: Iterable[ast.AST]) -> frozenset[str]:
    nodes = (node for part in parts for node in _walk(part))
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))


def _unsettled_names(loop: Loop, outer: list[Loop]) -> frozenset[str]:
    """The outer loops' variables, with which its length would vary, and those of its own that its body sets again."""
    if isinstance(loop, ast.While):
        return frozenset()
    own = _names_set_in([loop.target])
    others = _names_set_in(one.target for one in outer if not isinstance(one, ast.While))
    return (others - own) | (own & _names_set_in(loop.body))


def _path_to(body: list[ast.stmt], line: int) -> Iterator[tuple[ast.AST, list[ast.stmt] | None]]:
    """Each statement around the line, with its block that holds the line."""

    def holds(block: list[ast.stmt]) -> bool:
        return bool(block) and block[0].lineno <= line <= (block[-1].end_lineno or 0)

    statement = next((statement for statement in body if holds([statement])), None)
    if statement is None or isinstance(statement, _DEFINITIONS):
        return
    for part in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        for block in (getattr(part, name, []) for name in ("body", "orelse", "finalbody")):
            if holds(block):
                yield (part if isinstance(part, ast.ExceptHandler) else statement), block
                yield from _path_to(block, line)
                return
    yield statement, None


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(node, _DEFINITIONS):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _walk(child)


def _dotted(node: ast.AST) -> str:
    """Such as self.step. Empty for anything but a name with attributes."""
    if isinstance(node, ast.Attribute):
        return (holder := _dotted(node.value)) and f"{holder}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _root(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _negation(test: ast.expr) -> ast.expr:
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            return operand
        case ast.Compare(left, [sign], right) if type(sign) in _OPPOSITES:
            return ast.Compare(left, [_OPPOSITES[type(sign)]()], right)
        case ast.BoolOp(sign, parts):
            return ast.BoolOp(ast.Or() if isinstance(sign, ast.And) else ast.And(), list(map(_negation, parts)))
    return ast.UnaryOp(ast.Not(), test)


def _ways(tests: list[ast.expr]) -> Iterator[list[ast.expr]]:
    """Lists of simple conditions: all of `tests` hold if all of any one list do."""
    for index, test in enumerate(tests):
        if isinstance(test, ast.BoolOp):
            for parts in [test.values] if isinstance(test.op, ast.And) else [[part] for part in test.values]:
                yield from _ways([*tests[:index], *parts, *tests[index + 1 :]])
            return
    yield tests


def _ends_the_script(statement: ast.AST) -> bool:
    """Not so an error, which nobody plans."""
    match statement:
        case ast.Expr(ast.Call(function)):
            return _dotted(function) in _ENDINGS
        case ast.Raise(ast.Call(kind)) | ast.Raise(ast.Name() as kind):
            return not _dotted(kind).endswith(("Error", "Exception")) and _dotted(kind)[:1].isupper()
    return False


class _Loops:
    """Fills in a Place that has loops."""

    _MOST_WAYS = 16

    def __init__(self, place: Place, line: int) -> None:
        self._place, self._line = place, line
        outermost = place.loops[0]
        self._nodes = [node for part in outermost.body for node in _walk(part)]
        self._calls = [node for node in self._nodes if isinstance(node, ast.Call)]
        self._stores: dict[str, list[ast.expr]] = {}
        header = list(_walk(outermost.test if isinstance(outermost, ast.While) else outermost.target))
        for node in self._nodes + header:
            if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
                self._stores.setdefault(_dotted(node) or _root(node), []).append(node)
        called = {_root(node.func) for node in self._nodes + header if isinstance(node, ast.Call)}
        self._changed = called | {name.partition(".")[0] for name in self._stores}

    def read(self, statement: ast.AST) -> None:
        place = self._place
        self._find_exits(place.loops[0], [], None)
        for call in self._calls:
            if isinstance(call.func, ast.Attribute) and call.func.attr == "update":
                name = _dotted(call.func.value)
                is_reset = any(_dotted(other.func) == f"{name}.reset" for other in self._calls)
                if name and name not in self._stores and not is_reset:
                    place.bars.append((call.func.value, call.lineno > self._line))
        own = [node for node in _walk(statement) if isinstance(node, ast.Call)]
        inner = {id(node) for node in _walk(place.loops[-1])} if len(place.loops) > 1 else set()
        callees = {_dotted(call.func) for call in own[:1]} - {""}
        for call in self._calls:
            trains_elsewhere = inner and id(call) not in inner and _dotted(call.func).endswith(".backward")
            place.shared |= bool(trains_elsewhere) or (_dotted(call.func) in callees and call not in own)

    def _find_exits(self, node: ast.AST, tests: list[ast.expr], loop: int | None) -> None:
        """`loop` is the index of the one that a `break` would leave, if that lies around the step."""
        loops = self._place.loops
        if isinstance(node, _LOOPS):
            index = next((index for index, one in enumerate(loops) if one is node), None)
            if index is not None and isinstance(node, ast.While):
                self._add_exit(range(index, index + 1), [_negation(node.test)], node.lineno)
            for child in node.body:
                self._find_exits(child, tests if index is None else [], index)
            for child in node.orelse if node is not loops[0] else []:
                self._find_exits(child, tests, loop)
        elif isinstance(node, ast.If):
            for child in node.body:
                self._find_exits(child, [*tests, node.test], loop)
            for child in node.orelse:
                self._find_exits(child, [*tests, _negation(node.test)], loop)
        elif isinstance(node, ast.Break) and loop is not None:
            self._add_exit(range(loop, loop + 1), tests, node.lineno)
        elif isinstance(node, ast.Continue) and loop is not None:
            self._place.conditional |= node.lineno < self._line
        elif isinstance(node, ast.stmt) and (isinstance(node, ast.Return) or _ends_the_script(node)):
            around = sum(one.lineno <= node.lineno <= (one.end_lineno or 0) for one in loops)
            self._add_exit(range(around), tests, node.lineno)
        elif not isinstance(node, (*_DEFINITIONS, ast.expr)):
            for part in ast.iter_child_nodes(node):
                self._find_exits(part, tests, loop)

    def _add_exit(self, loops: range, tests: list[ast.expr], line: int) -> None:
        for number, conditions in enumerate(_ways(tests)):
            if number == self._MOST_WAYS:
                return self._place.exits.append(Exit(loops, [], None))
            fixed = [condition for condition in conditions if self._is_fixed(condition)]
            others = [condition for condition in conditions if condition not in fixed]
            self._place.exits.append(Exit(loops, fixed, self._counter(others[0], line) if len(others) == 1 else None))

    def _is_fixed(self, condition: ast.expr) -> bool:
        return not any(isinstance(node, ast.Name) and node.id in self._changed for node in ast.walk(condition))

    def _counter(self, condition: ast.expr, line: int) -> Counter | None:
        match condition:
            case ast.Compare(value, [ast.GtE() | ast.Gt() | ast.Eq() as sign], [limit]):
                is_shifted = isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add | ast.Sub)
                name = _dotted(value.left if is_shifted else value)  # type: ignore[attr-defined]
            case _:
                return None
        # One that is also set back, as patience is, says nothing of the end.
        if len(stores := self._stores.get(name, [])) != 1:
            return None
        chosen = (node for node in self._nodes if isinstance(node, ast.Assign) and isinstance(node.value, ast.IfExp))
        if any(stores[0] in node.targets for node in chosen):
            return None

        def order(other: int) -> tuple[bool, int]:
            return other <= self._line, other

        return Counter(name, value, limit, isinstance(sign, ast.Gt), order(stores[0].lineno) < order(line))

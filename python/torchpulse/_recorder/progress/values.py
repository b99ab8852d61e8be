"""Works out simple expressions of the script from its variables, without running any of its code.

Only built-in numbers are computed with, and only plain attributes are read: no property, operator or __len__.
"""

from __future__ import annotations

import ast
import builtins
import math
import operator
import sys
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from torchpulse._recorder import contents
from torchpulse._recorder.progress import source

_DEEPEST = 6  # of one __len__ that asks another
_NUMBERS = (int, float, bool)
_PLAIN = (*_NUMBERS, str, type(None))
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, exponent: base**exponent if abs(exponent) <= 64 else math.inf,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_ARITHMETIC = (int, min, max, round, math.ceil, math.floor, range)
_ABSENT = object()


class Unknown(Exception):
    """Only running the script's code could tell."""


def is_one_of(thing: object, choices: tuple[object, ...]) -> bool:
    """By identity: `in` would call the thing's __eq__."""
    return any(thing is choice for choice in choices)


def comes_from(kind: type, *modules: str) -> bool:
    """Whether the class is defined in one of these modules or packages."""
    name = vars(type)["__module__"].__get__(kind)
    return type(name) is str and any(name == module or name.startswith(module + ".") for module in modules)


def _classes(kind: type) -> tuple[type, ...]:
    return vars(type)["__mro__"].__get__(kind)


def class_member(kind: type, name: str) -> Any:
    for base in _classes(kind):
        members = vars(type)["__dict__"].__get__(base)
        if name in members:
            return members[name]
    return _ABSENT


def is_bar(kind: object) -> bool:
    """Whether it is one of tqdm's classes."""
    return issubclass(type(kind), type) and any(comes_from(base, "tqdm.std") for base in _classes(kind))  # type: ignore[arg-type]


def attribute(holder: Any, path: str) -> Any:
    """`holder.a.b`, if each is stored in its object or its class."""
    for name in path.split("."):
        holder = _stored(holder, name)
    return holder


def _stored(holder: Any, name: str) -> Any:
    kind = type(holder)
    if name == "shape" and _is_array(holder):
        return tuple(holder.shape)
    shared = class_member(holder if issubclass(kind, type) else kind, name)
    if type(shared) is MemberDescriptorType and not issubclass(kind, type):  # a slot
        try:
            return shared.__get__(holder)
        except AttributeError:
            raise Unknown from None
    if shared is not _ABSENT and class_member(type(shared), "__get__") is not _ABSENT:
        raise Unknown
    table = class_member(kind, "__dict__")
    has_table = is_one_of(type(table), (GetSetDescriptorType, MemberDescriptorType)) and not issubclass(kind, type)
    found = dict.get(table.__get__(holder), name, shared) if has_table else shared
    if found is _ABSENT:
        raise Unknown
    return found


def _is_array(value: object) -> bool:
    return is_one_of(type(value), (sys.modules["torch"].Tensor, getattr(sys.modules.get("numpy"), "ndarray", None)))


def _plain(value: Any, kinds: tuple[type, ...] = _NUMBERS) -> Any:
    if comes_from(type(value), "numpy") and issubclass(type(value), sys.modules["numpy"].integer):
        return int(value)
    if not is_one_of(type(value), kinds):
        raise Unknown
    return value


def _returned(code: CodeType) -> ast.expr | None:
    """The expression of a function that does nothing but return it."""
    body = source.statements(code) or []
    body = [part for part in body if not (isinstance(part, ast.Expr) and isinstance(part.value, ast.Constant))]
    return body[0].value if len(body) == 1 and isinstance(body[0], ast.Return) else None


def length(data: Any, depth: int = 0) -> int:
    """What len() would give. A __len__ of the script's is read, and not called."""
    kind = type(data)
    if depth > _DEEPEST:
        raise Unknown
    if is_one_of(kind, (list, tuple, dict, range, str, bytes)) or (_is_array(data) and data.ndim > 0):
        return len(data)
    if comes_from(kind, "pandas") and kind.__name__ in ("DataFrame", "Series"):
        return len(data)
    method, tools = class_member(kind, "__len__"), sys.modules["torch"].utils.data
    if method is tools.DataLoader.__len__:
        if issubclass(type(attribute(data, "dataset")), tools.IterableDataset):
            raise Unknown  # its length is a promise that workers may break
        batches = attribute(data, "batch_sampler")
        return length(attribute(data, "sampler") if batches is None else batches, depth)
    if type(method) is not FunctionType:
        raise Unknown
    found = contents.length(data, lambda part: length(part, depth + 1))
    if found is None and method.__code__.co_argcount == 1 and (returned := _returned(method.__code__)):
        own = {method.__code__.co_varnames[0]: data, **dict.fromkeys(method.__code__.co_freevars, _ABSENT)}
        found = Scope(own, method.__globals__, depth + 1).value(returned)
    return _plain(found, (int,))


class Scope:
    """The variables of one function. Each method raises Unknown for what it cannot work out."""

    def __init__(self, own: Mapping[str, Any], shared: dict[str, Any], depth: int = 0) -> None:
        self._own, self._shared, self._depth = own, shared, depth

    def without(self, names: frozenset[str]) -> Scope:
        return Scope({**self._own, **dict.fromkeys(names, _ABSENT)}, self._shared) if names else self

    def number(self, node: ast.expr) -> float:
        value = _plain(self.value(node))
        if type(value) is float and not math.isfinite(value):
            raise Unknown
        return value

    def integer(self, node: ast.expr) -> int:
        return _plain(self.value(node), (int,))

    def is_true(self, node: ast.expr) -> bool:
        return bool(_plain(self.value(node), _PLAIN))

    def value(self, node: ast.expr) -> Any:
        try:
            return self._value(node)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            raise Unknown from None

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._variable(name)
            case ast.Attribute(holder, name):
                return _stored(self._value(holder), name)
            case ast.Subscript(holder, key):
                return _plain(self._value(holder), (dict, list, tuple))[_plain(self._value(key), (int, str))]
            case ast.List(items) | ast.Tuple(items) if not any(isinstance(item, ast.Starred) for item in items):
                return [_ABSENT] * len(items)
            case ast.BinOp(left, sign, right):
                return _OPERATORS[type(sign)](_plain(self._value(left)), _plain(self._value(right)))
            case ast.UnaryOp(sign, operand):
                return _OPERATORS[type(sign)](_plain(self._value(operand), _PLAIN))
            case ast.Compare(left, [sign], [right]):
                return _OPERATORS[type(sign)](_plain(self._value(left), _PLAIN), _plain(self._value(right), _PLAIN))
            case ast.IfExp(test, chosen, other):
                return self._value(chosen if self.is_true(test) else other)
            case ast.BoolOp(sign, [*firsts, last]):
                deciding = (part for part in firsts if self.is_true(part) == isinstance(sign, ast.Or))
                return self._value(next(deciding, last))
            case ast.Call(ast.Attribute(holder, "size"), [axis], []):
                return _stored(_plain(self._value(holder), (sys.modules["torch"].Tensor,)), "shape")[self.integer(axis)]
            case ast.Call(function, arguments, []):
                return self._call(self._value(function), [self._value(argument) for argument in arguments])
        raise Unknown

    def _variable(self, name: str) -> Any:
        for table in (self._own, self._shared, vars(builtins)):
            if name in table:
                if table[name] is _ABSENT:
                    break
                return table[name]
        raise Unknown

    def _call(self, function: Any, arguments: list[Any]) -> Any:
        if function is len and len(arguments) == 1:
            return length(arguments[0], self._depth)
        if not is_one_of(function, _ARITHMETIC):
            raise Unknown
        return function(*map(_plain, arguments))

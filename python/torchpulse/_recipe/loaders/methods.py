"""Which attributes of its object a bound method can reach.

A collator is often a method of the model or of a data module, most of whose state changes with every step.
"""

import dis
import inspect
import types
from typing import Any, NamedTuple

from torchpulse._recipe.loaders import kinds

_ATTRIBUTE_STEPS = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")
# These get at a function's variables without naming them.
_BACK_DOORS = {"super", "locals", "vars", "eval", "exec", "_getframe", "currentframe"}


class Reach(NamedTuple):
    functions: list[Any]  # the method's own, and those that it calls on the same object
    attributes: list[str]


def reach(method: types.MethodType) -> Reach | None:
    """None if it may be any, as when the method passes its object on."""
    kind = type(method.__self__)
    lookups = (getattr(kind, name, None) for name in ("__getattr__", "__getattribute__"))
    if issubclass(kind, type) or any(map(_is_scripts, lookups)):
        return None
    found = Reach([method.__func__], [])
    for function in found.functions:
        if not _is_scripts(function) or function.__code__.co_argcount == 0:
            return None
        names = _attributes_named(function.__code__, function.__code__.co_varnames[0])
        if names is None:
            return None
        for name in sorted(names):
            member = inspect.getattr_static(method.__self__, name, None)
            is_inherited = member is inspect.getattr_static(kind, name, None)
            code = member.fget if isinstance(member, property) and _is_scripts(member.fget) else member
            if is_inherited and hasattr(code, "__get__") and not isinstance(code, (property, staticmethod)):
                if code not in found.functions:
                    found.functions.append(code)
            elif name not in found.attributes:
                found.attributes.append(name)
    return found


def _is_scripts(function: Any) -> bool:
    return isinstance(function, types.FunctionType) and kinds.is_users_function(function)


def _attributes_named(code: types.CodeType, variable: str) -> set[str] | None:
    """None if `variable` is used for anything but its ordinary attributes."""
    if _BACK_DOORS.intersection(code.co_names):
        return None
    names = set()
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for step, following in zip(steps, steps[1:], strict=False):
        # From Python 3.13, one step may handle two variables.
        variables = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if ("FAST" not in step.opname and "DEREF" not in step.opname) or variable not in variables:
            continue
        if variable in variables[:-1] or following.opname not in _ATTRIBUTE_STEPS or following.argval[:2] == "__":
            return None
        names.add(following.argval)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType) and variable in inner.co_freevars:
            inner_names = _attributes_named(inner, variable)
            if inner_names is None:
                return None
            names |= inner_names
    return names

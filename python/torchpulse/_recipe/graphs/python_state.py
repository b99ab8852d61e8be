"""Finds the Python values that a model's call can depend on: what its code names, starting from it and its globals."""

import collections
import dis
import functools
import sys
import types
import weakref
from collections.abc import Iterable
from typing import Any

import torch

from torchpulse._guest import user_code
from torchpulse._recipe.graphs.places import Places
from torchpulse._recipe.graphs.upkeep import Unfit

_MOST_PLACES = 50_000
_MOST_ITEMS = 2000  # of a longer container, only the length is watched
_LARGEST_ARRAY = 1 << 16
_ATOMS = (bool, int, float, complex, str, bytes, type(None), torch.dtype, torch.device, torch.Size, range)
_OF_A_MODULE = {"_parameters", "_buffers", "_modules", "training"}
_HOOK_TABLES = [name for name, table in vars(torch.nn.Module()).items() if "hooks" in name and isinstance(table, dict)]
_GLOBAL_HOOKS = ("_global_forward_hooks", "_global_forward_pre_hooks")


def _is_runtime(module_name: Any) -> bool:
    """Python's, PyTorch's or ours."""
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return user_code.is_runtime_file(file) if file else module_name in sys.builtin_module_names


def _imported_by(code: types.CodeType, package: str | None) -> list[Any]:
    """The modules that an `import` inside a function can mean."""
    if dis.opmap["IMPORT_NAME"] not in code.co_code[::2]:
        return []
    parts = package.split(".") if package else []
    bases = [parts[:length] for length in range(len(parts) + 1)]
    names = [step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]
    paths = {".".join(filter(None, [*base, name])) for base in bases for name in names}
    return [sys.modules[path] for path in sorted(paths) if sys.modules.get(path)]


class PythonState:
    """`codes` has the globals of each piece of code that the call ran."""

    def __init__(self, model: Any, codes: dict[types.CodeType, dict[str, Any]]) -> None:
        self.places = Places()
        self.tensors: list[Any] = []
        own = {code: names for code, names in codes.items() if not user_code.is_runtime_file(code.co_filename)}
        layers = [code for code, names in codes.items() if str(names.get("__name__")).startswith("torch.nn.")]
        self._codes = set(codes)
        self._names = {name for code in (*own, *layers) for name in code.co_names} | _OF_A_MODULE
        self._names.update(value for code in own for value in code.co_consts if isinstance(value, str))
        # The script's code may build a name as it goes.
        self._takes_any_name = any(
            user_code.is_user_file(code.co_filename) and {"getattr", "setattr", "vars", "__dict__"} & {*code.co_names}
            for code in own
        )
        self._seen: dict[int, Any] = {}
        self._queue = collections.deque([(model, type(model).__name__)])
        self._queue += [(getattr(torch.nn.modules.module, name, None), "a global hook") for name in _GLOBAL_HOOKS]
        for code, names in own.items():
            self._watch(names, (name for name in code.co_names if name in names), "")
            self._queue += [(module, module.__name__) for module in _imported_by(code, names.get("__package__"))]
        while self._queue:
            self._visit(*self._queue.popleft())
            if len(self.places) > _MOST_PLACES:
                raise Unfit("can reach too many Python values to check them in each step")
        self._seen.clear()

    def _watch(self, holder: Any, keys: Iterable[Any], label: str) -> None:
        for key in list(keys):
            is_inner = key in ("_parameters", "_buffers", "_modules") if isinstance(key, str) else True
            inner = label if is_inner else f"{label}.{key}".lstrip(".")
            self.places.add(holder, key, inner)
            self._queue.append((holder[key], inner))

    def _visit(self, value: Any, label: str) -> None:
        if type(value) in weakref.ProxyTypes:
            try:
                value = value.__repr__.__self__
            except ReferenceError:
                return
        elif isinstance(value, weakref.ref):
            value = value()
        if isinstance(value, _ATOMS) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        kind = type(value)
        if isinstance(value, torch.Tensor):
            self.tensors.append(value)
            self.places.add_size(vars(value), f"the attributes of {label}")
            self._watch(vars(value), self._names & vars(value).keys(), label)
        elif isinstance(value, types.ModuleType):
            if not _is_runtime(value.__name__) and not value.__name__.startswith("numpy"):
                self._watch(vars(value), self._names & vars(value).keys(), label)
        elif isinstance(value, type):
            for base in value.__mro__:
                if not _is_runtime(base.__module__):
                    self._watch(vars(base), self._names & vars(base).keys(), base.__name__)
        elif isinstance(value, (types.FunctionType, types.MethodType, functools.partial)):
            self._visit_callable(value, label)
        elif kind.__module__.startswith("numpy"):
            self._visit_numpy(value, label)
        elif hasattr(kind, "__next__"):
            raise Unfit(f"can draw from the iterator {label}")
        elif not kind.__module__.startswith("torchpulse"):
            self._visit_items(value, label)
            self._visit_attributes(value, label)

    def _visit_callable(self, value: Any, label: str) -> None:
        if isinstance(value, functools.partial):
            self._queue += [(part, label) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, types.MethodType):
            self._queue += [(value.__func__, label), (value.__self__, label)]
        elif value.__code__ in self._codes:
            self._queue += [(value.__defaults__, label), (value.__kwdefaults__, label)]
            self._watch(vars(value), self._names & vars(value).keys(), label)
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                read = functools.partial(getattr, cell, "cell_contents")
                self.places.add_reading(read, name)
                self._queue.append((read(), name))

    def _visit_numpy(self, value: Any, label: str) -> None:
        if type(value).__module__.startswith("numpy.random"):
            raise Unfit(f"can draw random numbers from {label}")
        if type(value).__name__ == "ndarray":
            if value.nbytes > _LARGEST_ARRAY:
                raise Unfit(f"can read the array {label}, which is too large to check in each step")
            self.places.add_reading(value.tobytes, label)

    def _visit_items(self, value: Any, label: str) -> None:
        if isinstance(value, tuple):
            self._queue += [(item, label) for item in value[:_MOST_ITEMS]]
        elif isinstance(value, (dict, list, set, collections.deque)):
            self.places.add_size(value, label)
            if len(value) > _MOST_ITEMS:
                return
            if isinstance(value, set):
                self.places.add_reading(functools.partial(tuple, value), label)
            else:
                self._watch(value, value if isinstance(value, dict) else range(len(value)), label)

    def _visit_attributes(self, value: Any, label: str) -> None:
        kind = type(value)
        self._queue.append((kind, label))
        if kind.__dictoffset__ and not isinstance(value, (collections.OrderedDict, types.BuiltinFunctionType)):
            attributes = vars(value)
            self.places.add_size(attributes, f"the attributes of {label}")
            takes_all = self._takes_any_name and not _is_runtime(kind.__module__)
            names = set(attributes) if takes_all else self._names & attributes.keys()
            if isinstance(value, torch.nn.Module):  # module_hooks.py notices a new hook for less
                names -= {name for name in _HOOK_TABLES if not attributes.get(name)}
            self._watch(attributes, names, label)
        for name in self._names.intersection(getattr(kind, "__slots__", ())):
            read = functools.partial(getattr, value, name, None)
            self.places.add_reading(read, f"{label}.{name}")
            self._queue.append((read(), f"{label}.{name}"))

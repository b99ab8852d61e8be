"""Sorts the types that a dataset may hold by how their state can be seen."""

import collections
import dis
import enum
import functools
import io
import struct
import sys
import types
import weakref
from typing import Any

import torch

from torchpulse._guest import user_code
from torchpulse._recipe.loaders import generators


class Kind(enum.Enum):
    CONSTANT = enum.auto()  # has no state that could shape a sample
    GENERATOR = enum.auto()
    FILE = enum.auto()
    CHANNEL = enum.auto()  # leads to another process or thread
    TENSOR = enum.auto()
    ARRAY = enum.auto()
    FUNCTION = enum.auto()
    CLASS = enum.auto()
    MODULE = enum.auto()
    WEAK_REFERENCE = enum.auto()
    OBJECT = enum.auto()  # all its state is in the objects that it refers to
    NATIVE = enum.auto()  # has fields that Python cannot see


_CONSTANTS = (
    *(int, float, complex, str, bytes, range, type(None), type(...), enum.Enum, types.CodeType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
# By the top package and name of the type or of a base, so that nothing has to be imported. "*" is any name.
_BY_NAME = {
    Kind.CONSTANT: """
        logging.* datetime.* decimal.* re.Pattern pathlib.PurePath random.SystemRandom _thread.lock
        _thread.RLock numpy.generic numpy.dtype numpy.ufunc pyarrow.Table pyarrow.ChunkedArray pyarrow.Array
        pyarrow.RecordBatch pyarrow.Schema pyarrow.DataType pandas.BlockValuesRefs pandas.IndexEngine
        pandas.BlockPlacement _struct.Struct builtins.PyCapsule
    """,
    Kind.CHANNEL: "multiprocessing.* concurrent.* queue.* _queue.* _socket.* subprocess.Popen threading.Thread",
    Kind.ARRAY: "numpy.ndarray",
}
_NAMED = {name: kind for kind, names in _BY_NAME.items() for name in names.split()}
CACHED_FUNCTION = type(functools.cache(len))
_TRANSPARENT: tuple[type, ...] = (
    *(list, tuple, dict, set, frozenset, collections.deque, slice, functools.partial, property, staticmethod),
    *(classmethod, types.CellType, types.MethodType, types.BuiltinFunctionType, types.MappingProxyType),
    *(types.MethodWrapperType, CACHED_FUNCTION, type({}.keys()), type({}.values()), type({}.items())),
)
# Their objects hold what the script put there, and no caches of their own.
_PLAIN_PACKAGES = {"builtins", "collections", "types", "argparse", "torch", "torchvision"}
_POINTER = struct.calcsize("P")


def package(kind: type) -> str:
    return str(getattr(kind, "__module__", "")).partition(".")[0]


def kind_of(kind: type) -> Kind:
    if generators.is_generator(kind):
        return Kind.GENERATOR
    for bases, found in (
        (_CONSTANTS, Kind.CONSTANT),
        (torch.Tensor, Kind.TENSOR),
        (types.FunctionType, Kind.FUNCTION),
        (type, Kind.CLASS),
        (types.ModuleType, Kind.MODULE),
        (weakref.ref, Kind.WEAK_REFERENCE),
        ((io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO, io.TextIOWrapper), Kind.FILE),
    ):
        if issubclass(kind, bases):
            return found
    if package(kind) == "typing" or kind.__name__.startswith("pybind11_detail_function_record"):
        return Kind.CONSTANT
    for base in kind.__mro__:
        if named := _NAMED.get(f"{package(base)}.{base.__name__}") or _NAMED.get(f"{package(base)}.*"):
            return named
    return Kind.NATIVE if _has_native_fields(kind) and not issubclass(kind, _TRANSPARENT) else Kind.OBJECT


def _has_native_fields(kind: type) -> bool:
    """Whether its objects are larger than their dictionary, their weak references and their __slots__ explain."""
    slotted = (base for base in kind.__mro__ if "__slots__" in vars(base))
    slots = sum(isinstance(value, types.MemberDescriptorType) for base in slotted for value in vars(base).values())
    pointers = slots + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return kind.__basicsize__ > object.__basicsize__ + _POINTER * pointers


def is_users_module(variables: dict[str, Any]) -> bool:
    file = variables.get("__file__")
    is_main = variables.get("__name__") in ("__main__", "__mp_main__")
    return is_main or (isinstance(file, str) and user_code.is_user_file(file))


def is_users_class(kind: type) -> bool:
    module = sys.modules.get(str(getattr(kind, "__module__", "")))
    if module is not None:
        return is_users_module(vars(module))
    methods = (value for value in vars(kind).values() if isinstance(value, types.FunctionType))
    return any(map(is_users_function, methods))


def is_users_function(function: Any) -> bool:
    return user_code.is_user_file(function.__code__.co_filename) or is_users_module(function.__globals__)


def is_own(kind: type, held_by_own: bool) -> bool:
    """Whether a change inside such an object is one of the script's state, and not perhaps of a library's cache."""
    if issubclass(kind, torch.utils.data.Dataset) or is_users_class(kind):
        return True
    return held_by_own and (package(kind) in _PLAIN_PACKAGES or kind is functools.partial)


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that `code` and the code nested in it may use, and every name and text in them."""
    variables = {step.argval for step in dis.get_instructions(code) if step.opname.endswith(("_GLOBAL", "_NAME"))}
    words = {*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str))}
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner_variables, inner_words = names_in(constant)
            variables |= inner_variables
            words |= inner_words
    return frozenset(words if "globals" in variables else variables), frozenset(words)

"""Walks the script's variables and weighs what they hold, without running any of the script's code."""

from __future__ import annotations

import contextlib
import ctypes
import dis
import functools
import inspect
import itertools
import mmap
import sys
import types
from collections import deque
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from torchpulse._guest import user_code

_MOST_OBJECTS = 10_000  # visited in one walk
_MOST_ATTRIBUTES = 64  # a larger dictionary is a collection, not a record
_DEEPEST_NAME = 6
_SAMPLE = (24, 6, 4)  # how many items of a collection are weighed, at each depth
LONGEST_GRAPH = 1000
_LEAST_BUFFER = 32 << 20  # from this size on, an empty array takes memory only as it is written
_COLLECTIONS = (list, tuple, deque, dict, set)
_LOCALS_READERS = frozenset(("locals", "vars", "exec", "eval"))
_PLAIN = (int, float, str, bytes, bytearray)
_NOT_DATA = (type, ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType, type(None), bool)


class Held(NamedTuple):
    """What one variable holds."""

    items: int = 0
    device_bytes: float = 0
    host_bytes: float = 0
    graph: int = 0  # the length of its autograd graph
    bounded: bool = False
    in_dataset: bool = False
    files: tuple[str, ...] = ()  # in which the script may add to it
    room_bytes: int = 0  # that it has reserved, and that take no memory yet
    of_metric: bool = False


def user_variables(of_modules: bool = True) -> Iterator[tuple[str, object, str]]:
    """Name, value and file of each variable of the script's frames, innermost first, and then of its modules."""
    frame: FrameType | None = sys._getframe()
    namespaces = {}
    while frame is not None:
        file = frame.f_code.co_filename
        if user_code.is_user_file(file):
            yield from ((name, value, file) for name, value in local_variables(frame))
            namespaces[id(frame.f_globals)] = (frame.f_globals, file)
        frame = frame.f_back
    for module, file in _user_modules(len(sys.modules)) if of_modules else ():
        variables = attributes_of(sys.modules.get(module))
        namespaces.setdefault(id(variables), (variables, file))
    for variables, file in namespaces.values():
        yield from ((name, value, file) for name, value in list(variables.items()) if not name.startswith("__"))


@functools.lru_cache(maxsize=1)
def _user_modules(module_count: int) -> list[tuple[str, str]]:
    """The name and file of each. The search takes milliseconds, so it is repeated only after an import."""
    return [(name, file) for name in list(sys.modules) for file in _user_file_of(name)]


def _user_file_of(module: str) -> tuple[str, ...]:
    file = attributes_of(sys.modules.get(module)).get("__file__")
    return (file,) if isinstance(file, str) and file.endswith(".py") and user_code.is_user_file(file) else ()


def local_variables(frame: FrameType) -> list[tuple[str, object]]:
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return []
    if sys.version_info >= (3, 13):
        return list(frame.f_locals.items())
    # Here f_locals is a copy that the frame keeps: left full, it would keep this step's tensors alive. It is also
    # what locals() and debuggers use, so frames that they may see are left alone.
    if sys.gettrace() or _may_read_its_locals(frame.f_code):
        return []
    copy = frame.f_locals
    variables = list(copy.items())
    copy.clear()
    return variables


def _may_read_its_locals(code: types.CodeType) -> bool:
    return not _LOCALS_READERS.isdisjoint(code.co_names) and _names_a_reader(code)


@functools.lru_cache(maxsize=64)
def _names_a_reader(code: types.CodeType) -> bool:
    """model.eval() does not."""
    return any(one.opname == "LOAD_GLOBAL" and one.argval in _LOCALS_READERS for one in dis.get_instructions(code))


def attributes_of(value: object) -> dict[str, Any]:
    """The instance's own dictionary, unless its class would compute one."""
    for kind in type(value).__mro__:
        descriptor = vars(kind).get("__dict__")
        if descriptor is not None:
            if type(descriptor) in (types.GetSetDescriptorType, types.MemberDescriptorType):
                return descriptor.__get__(value)
            break
    return {}


def _collection_type(kind: type) -> Any:
    """The built-in type whose methods to call: a subclass's own could do anything."""
    return next((base for base in _COLLECTIONS if issubclass(kind, base)), None)


class Walk:
    """One census. It keeps no reference to what it has seen."""

    def __init__(self, torch: ModuleType) -> None:
        self._torch = torch
        self._array = getattr(sys.modules.get("numpy"), "ndarray", ())
        self._budget = _MOST_OBJECTS
        self._room = 0

    def held_by_name(self) -> dict[str, Held]:
        """The running code's variables come first, since a library in an unusual folder would use up the walk."""
        found: dict[str, Held] = {}
        seen: set[int] = set()
        for of_modules in (False, True):
            self._walk(user_variables(of_modules), seen, found)
        return found

    def _walk(self, variables: Iterator[tuple[str, object, str]], seen: set[int], found: dict[str, Held]) -> None:
        metrics: set[str] = set()
        queue: deque[tuple[str, object, tuple[str, ...], int, bool]]
        queue = deque((name, value, (file,), 1, False) for name, value, file in variables)
        while queue and self._budget > 0:
            name, value, files, depth, in_dataset = queue.popleft()
            kind = type(value)
            if id(value) in seen or issubclass(kind, _NOT_DATA + _PLAIN):
                continue
            seen.add(id(value))
            self._budget -= 1
            parts = self._parts(name, value) if depth < _DEEPEST_NAME else []
            if parts:
                if any(base.__module__ == "torchmetrics.metric" for base in kind.__mro__):
                    metrics.add(name)
                in_dataset = in_dataset or self._torch.utils.data.Dataset in kind.__mro__
                queue.extend((*part, _user_file_of(kind.__module__) + files, depth + 1, in_dataset) for part in parts)
            elif held := self._held(value):
                of_metric = name.rpartition(".")[0] in metrics
                found.setdefault(name, held._replace(in_dataset=in_dataset, files=files, of_metric=of_metric))

    def _parts(self, name: str, value: Any) -> list[tuple[str, object]]:
        """The members of an object or a record, each with a name of its own. Nothing for a collection."""
        kind, torch = type(value), self._torch
        if issubclass(kind, dict):
            if dict.__len__(value) > _MOST_ATTRIBUTES or any(type(key) is not str for key in dict.keys(value)):
                return []
            if all(type(item) in (torch.Tensor, self._array) for item in dict.values(value)):
                return []  # it can grow only by new keys
            return [(f"{name}[{key!r}]", item) for key, item in dict.items(value)]
        if _collection_type(kind) or issubclass(kind, torch.Tensor) or torch.optim.Optimizer in kind.__mro__:
            return []
        members = dict(attributes_of(value))
        if issubclass(kind, torch.nn.Module):
            # A model's weights do not grow, and its empty hook tables would use up the walk.
            members.update(members.pop("_modules", {}))
            members = {key: item for key, item in members.items() if not _is_module_plumbing(key, item)}
        return [(f"{name}.{key}", item) for key, item in itertools.islice(members.items(), 4 * _MOST_ATTRIBUTES)]

    def _held(self, value: Any) -> Held | None:
        base = _collection_type(type(value))
        if not base and not issubclass(type(value), (self._torch.Tensor, self._array)):
            return None
        blocks: dict[object, list[Any]] = {}
        self._room = 0
        graph = self._weigh(value, 1.0, 0, blocks)
        totals = {True: 0.0, False: 0.0}
        for on_host, size, scale, sightings in blocks.values():
            # What two items of the sample share, all are taken to share.
            totals[on_host] += size * (scale if sightings == 1 else 1)
        if not base and graph:
            graph = _graph_length(value.grad_fn)
        bounded = base is deque and value.maxlen is not None
        items = base.__len__(value) if base else 1
        return Held(items, totals[False], totals[True], graph, bounded, room_bytes=self._room)

    def _in_memory(self, address: int, size: int) -> int:
        resident = _resident_bytes(address, size) if size >= _LEAST_BUFFER else size
        self._room += size - resident
        return resident

    def _weigh(self, value: Any, scale: float, depth: int, blocks: dict[object, list[Any]]) -> int:
        """Add the value's blocks of memory, each standing for `scale` like it. Return 1 if it holds a graph."""
        kind = type(value)
        self._budget -= 1
        if issubclass(kind, self._torch.Tensor):
            if kind is self._torch.Tensor and not value.is_meta:
                with contextlib.suppress(RuntimeError):  # a sparse one has no storage
                    storage = value.untyped_storage()
                    size = storage.nbytes()
                    # That of a mapped file is not resizable; PyTorch 2.1 cannot say.
                    if value.is_cpu and getattr(storage, "resizable", lambda: True)():
                        size = self._in_memory(storage.data_ptr(), size)
                    _add_block(blocks, storage._cdata, value.is_cpu, size, scale)
            return int(value.grad_fn is not None)
        if kind is self._array:
            size = self._in_memory(value.ctypes.data, value.nbytes) if value.flags.owndata else value.nbytes
            _add_block(blocks, id(value), True, size, scale)
        elif kind in _PLAIN:
            _add_block(blocks, id(value), True, sys.getsizeof(value), scale)
        elif depth < len(_SAMPLE) and not issubclass(kind, _NOT_DATA + (self._torch.nn.Module,)):
            count, sample = _sample(value if _collection_type(kind) else attributes_of(value), _SAMPLE[depth])
            return max(
                [self._weigh(item, scale * count / len(sample), depth + 1, blocks) for item in sample], default=0
            )
        return 0


def _resident_bytes(address: int, size: int) -> int:
    """How much of a block has been written: a replay buffer is made whole, and grows in memory as it fills."""
    offset = address % mmap.PAGESIZE
    pages = bytearray((offset + size) // mmap.PAGESIZE)
    start, length = ctypes.c_void_p(address - offset), ctypes.c_size_t(len(pages) * mmap.PAGESIZE)
    if ctypes.PyDLL(None).mincore(start, length, (ctypes.c_char * len(pages)).from_buffer(pages)) != 0:
        return size
    return max(size - absent_pages(pages) * mmap.PAGESIZE, 0)


def absent_pages(pages: bytearray) -> int:
    """Of what mincore() gave. A Mac sets 0x80 also for an untouched page, and 0x20 for one that is compressed."""
    return pages.translate(bytes(flags & 0x21 for flags in range(256))).count(0)


def _add_block(blocks: dict[object, list[Any]], key: object, on_host: bool, size: int, scale: float) -> None:
    blocks.setdefault(key, [on_host, size, scale, 0])[3] += 1


def _sample(collection: Any, most: int) -> tuple[int, list[object]]:
    """The number of items, and a few of them, evenly spread where that is quick."""
    base = _collection_type(type(collection))
    count = base.__len__(collection)
    if base in (list, tuple):
        return count, base.__getitem__(collection, slice(None, None, count // most + 1))
    return count, list(itertools.islice(dict.values(collection) if base is dict else base.__iter__(collection), most))


def _graph_length(node: Any) -> int:
    """Follows the oldest input of each node: for `total += loss` that leads back through every step."""
    length = 0
    while node is not None and length < LONGEST_GRAPH:
        length += 1
        inputs = [earlier for earlier, _ in node.next_functions if earlier is not None]
        node = min(inputs, key=lambda earlier: getattr(earlier, "_sequence_nr", int)(), default=None)
    return length


def _is_module_plumbing(name: str, value: Any) -> bool:
    if name in ("_parameters", "_non_persistent_buffers_set") or type(value) in (int, float, str, tuple):
        return True
    return name.startswith("_") and issubclass(type(value), dict) and not dict.__len__(value)

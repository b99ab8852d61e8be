"""All the state that a dataset and its collator can reach. A worker gets a copy of it, which must stay true.

The walk follows attributes, items, closures and classes, and the globals that the script's code names. It does not
enter the code of libraries: what that keeps to itself shows only in how a batch behaves (see fetching.py).
"""

import collections
import ctypes
import functools
import gc
import math
import mmap
import sys
import time
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from torch.utils.data import Dataset

from torchpulse._recipe.loaders import fingerprint, generators, kinds, methods
from torchpulse._recipe.loaders.kinds import Kind
from torchpulse._recipe.loaders.watches import Patrol, Watch

# Beyond these the snapshot is incomplete.
_MOST_OBJECTS = 2_000_000
_MOST_ARRAY_BYTES = 512 * 2**20
_MOST_NATIVE_BYTES = 16 * 2**20
_MOST_GENERATORS = 64
# A smaller one is soon full, and saves a later epoch nothing.
_LEAST_SAMPLE_CACHE = 1000

# The size of one watch.
_OBJECTS_A_WATCH = 500
_BYTES_A_WATCH = 2**19
_BYTE_NS = 0.5
_ARRAY_NS = 3000

_MISSING = object()


class Snapshot:
    def __init__(self, roots: dict[str, Any], left_out: Iterable[Any] = (), whole_objects: bool = True) -> None:
        """Without `whole_objects`, a bound method leads only to the attributes that its code can reach."""
        self.generators = generators.global_ones()  # by label
        self.hazard: str | None = None  # why no worker can have a copy of it
        self.unseen: str | None = None  # the label of something whose changes may go unnoticed
        self.shared: str | None = None  # the label of something that a forked process does not get a copy of
        self.dataset_classes: list[str] = []
        # A worker that is not forked does not get these, and makes its own as it imports the script.
        self.variables: list[tuple[str, Any]] = []
        # All that was reached and may have state, by id and in the order of the walk.
        self.objects = {id(value): value for value in (*left_out, *self.generators.values())}

        self._watches: list[Watch] = []
        # What is the script's own goes first, and each breadth first: the nearest state is checked most often.
        self._queues: dict[bool, collections.deque[tuple[str, list[Any]]]] = collections.defaultdict(collections.deque)
        self._kind_of = functools.cache(kinds.kind_of)
        self._is_own = functools.cache(kinds.is_own)
        self._whole_objects = whole_objects
        self._array_bytes = 0
        self._words: set[str] = set()
        self._modules: list[Any] = []
        self._followed: set[tuple[int, str]] = set()
        for label, root in roots.items():
            self._queues[True].append((label, [root]))
        self._walk()
        self.everything = Patrol(self._watches)
        self.own = Patrol([watch for watch in self._watches if watch.own])

    def accept_caches(self) -> None:
        """After a batch was read in this process, which libraries may have kept a trace of."""
        for watch in self._watches:
            if not watch.own:
                watch.accept()

    def _walk(self) -> None:
        while self._queues[True] or self._queues[False] or self._follow_modules():
            own = bool(self._queues[True])
            label, objects = self._queues[own].popleft()
            if len(self.objects) > _MOST_OBJECTS:
                self.unseen = self.unseen or label
                return
            stateful = {kind for kind in set(map(type, objects)) if self._kind_of(kind) is not Kind.CONSTANT}
            groups = collections.defaultdict(list)
            for value in objects if stateful else ():
                if type(value) in stateful and id(value) not in self.objects:
                    self.objects[id(value)] = value
                    groups[type(value)].append(value)
            for kind, group in groups.items():
                self._visit(label, kind, group, own)

    def _visit(self, label: str, kind: type, group: list[Any], own: bool) -> None:
        found = self._kind_of(kind)
        if kind is types.MethodType and not self._whole_objects:
            group = [method for method in group if not self._visit_reach(label, method)]
        for function in group if kind is kinds.CACHED_FUNCTION else ():
            self._visit_cache(function)
        if found in (Kind.OBJECT, Kind.NATIVE):
            if own and issubclass(kind, Iterator):
                self._refuse(f"{label} has a position that workers would share or repeat")
            if issubclass(kind, Dataset):
                self.dataset_classes.append(kind.__name__)
            for start in range(0, len(group), _OBJECTS_A_WATCH):
                some = group[start : start + _OBJECTS_A_WATCH]
                self._visit_objects(label, kind, some, self._is_own(kind, own))
                if found is Kind.NATIVE:
                    self._visit_natives(label, some, own)
        elif found is Kind.CHANNEL:
            self.shared = self.shared or label
            self._refuse(f"{label} is shared with another process or thread")
        else:
            visit = getattr(self, f"_visit_{found.name.lower()}")
            for value in group:
                visit(label, value, own)

    def _visit_reach(self, label: str, method: types.MethodType) -> bool:
        """False if the method may reach all of its object."""
        reach = methods.reach(method)
        if reach is None:
            return False
        owner = method.__self__
        labels = [f"{type(owner).__name__}.{name}" for name in reach.attributes]
        try:
            watch = Watch(label, True, lambda: [getattr(owner, name, None) for name in reach.attributes], names=labels)
        except Exception:
            return False
        self._watches.append(watch)
        self._queues[True].append((label, reach.functions))
        self._queues[True].extend((name, [value]) for name, value in zip(labels, watch.items, strict=True))
        return True

    def _visit_cache(self, function: Any) -> None:
        """Each worker would fill one of its own, and so be slower than the script's process in later epochs."""
        inner = getattr(function, "__wrapped__", None)
        is_own = isinstance(inner, types.FunctionType) and kinds.is_users_function(inner)
        if is_own and (function.cache_info().maxsize or math.inf) >= _LEAST_SAMPLE_CACHE:
            label = f"the cache of {function.__name__}"
            self._watches.append(Watch(label, True, lambda: [function.cache_info().currsize]))

    def _refuse(self, hazard: str) -> None:
        self.hazard = self.hazard or hazard

    def _watch_names(self, prefix: str, own: bool, variables: Mapping[str, Any], names: list[str]) -> list[Any]:
        """Returns the label and the value of each."""
        labels = [f"{prefix}{name}" for name in names]
        watch = Watch(prefix, own, lambda: [variables.get(name, _MISSING) for name in names], names=labels)
        self._watches.append(watch)
        named = [(label, value) for label, value in zip(labels, watch.items, strict=True) if value is not _MISSING]
        self._queues[own].extend((label, [value]) for label, value in named)
        return named

    def _watch_items(self, label: str, own: bool, read: Callable[[], list[Any]], items_label: str) -> None:
        watch = Watch(label, own, read)
        self._watches.append(watch)
        self._queues[own].append((items_label, watch.items))

    def _visit_objects(self, label: str, kind: type, objects: list[Any], own: bool) -> None:
        # Before anything is read: asking for its dictionary can change which objects an instance refers to.
        attributes = _dictionaries(objects) if kind.__dictoffset__ else []
        if len(attributes) == 1:
            [only] = attributes
            self.objects[id(only)] = only
            self._watch_names(f"{label}.", own, only, list(only))
            self._watches.append(Watch(label, own, lambda: [len(only)]))
        elif attributes:
            self._queues[own].append((label, attributes))
        is_container = issubclass(kind, (list, tuple, dict, set, collections.deque))
        inner = f"{label}[...]" if is_container and not label.endswith("]") else label
        self._watch_items(label, own, functools.partial(_referents, kind, objects), inner)
        self._queues[own].append((kind.__name__, [kind]))

    def _visit_natives(self, label: str, objects: list[Any], own: bool) -> None:
        if isinstance(objects[0], mmap.mmap):  # the same pages in every process
            return
        start = time.thread_time_ns()  # on a busy machine the wall clock would make a small object look large
        checksums = set(_pickled(objects))
        if not checksums & {None, fingerprint.TOO_LARGE}:
            self._watches.append(Watch(label, own, lambda: _pickled(objects), time.thread_time_ns() - start))
        elif own and None in checksums:
            self._refuse(f"{label} keeps its state in native code, where a change would go unseen")
        else:
            self.unseen = self.unseen or label
            self._watches.append(Watch(label, own, lambda: list(map(_fields, objects)), 1000 * len(objects)))

    def _visit_generator(self, label: str, generator: Any, own: bool) -> None:
        source = generators.source(generator)
        if any(source is known for known in self.generators.values()):
            return
        if len(self.generators) >= _MOST_GENERATORS:
            self._refuse(f"{label} has too many random generators to give each a seed")
        else:
            self.generators[f"{label} ({len(self.generators)})" if label in self.generators else label] = source

    def _visit_file(self, label: str, file: Any, own: bool) -> None:
        if not file.closed and file not in (sys.stdin, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            self._refuse(f"{label} has a position that workers would share or repeat")

    def _visit_tensor(self, label: str, tensor: Any, own: bool) -> None:
        if tensor.device.type not in ("cpu", "meta"):
            self._refuse(f"{label} is on the GPU")
        elif fingerprint.is_plain_tensor(tensor):
            if tensor.is_shared():
                self.shared = self.shared or label
            self._watch_numbers(label, tensor, tensor.numel() * tensor.element_size())
        else:
            self.unseen = self.unseen or label

    def _visit_array(self, label: str, array: Any, own: bool) -> None:
        base = array
        while getattr(base, "base", None) is not None:
            base = base.base
        # Every process has the same pages of a mapped file, so only what is read ahead can be stale.
        if isinstance(base, mmap.mmap) and array.nbytes > _BYTES_A_WATCH:
            return
        if array.dtype.kind == "O":
            self._watch_items(label, own, lambda: list(array.flat), label)
        else:
            self._watch_numbers(label, array, array.nbytes)

    def _watch_numbers(self, label: str, array: Any, size: int) -> None:
        """These are never a cache, whoever holds them."""
        if size <= _BYTES_A_WATCH:
            self._watches.append(Watch(label, True, lambda: _numbers(array, ...), _ARRAY_NS + _BYTE_NS * size))
            return
        rows = len(array)
        step = max(1, rows * _BYTES_A_WATCH // size)
        for start in range(0, rows, step):
            part_size = size * step // rows
            self._array_bytes += part_size
            if self._array_bytes > _MOST_ARRAY_BYTES:
                self.unseen = self.unseen or label
                return
            read = functools.partial(_numbers, array, slice(start, start + step))
            self._watches.append(Watch(label, True, read, _ARRAY_NS + _BYTE_NS * part_size))

    def _visit_weak_reference(self, label: str, reference: Any, own: bool) -> None:
        if own:
            self._queues[own].append((label, [reference()]))

    def _visit_function(self, label: str, function: Any, own: bool) -> None:
        own = kinds.is_users_function(function)
        code, name = function.__code__, function.__name__
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._queues[own].append((f"{name}'s {variable}", [cell]))
            if own:
                self.variables += [(f"{name}'s {variable}", value) for value in gc.get_referents(cell)]
        attached = [function.__defaults__, function.__kwdefaults__, function.__dict__]
        self._queues[own].append((name, attached))
        if own:
            self.variables.append((name, attached))
            variables, words = kinds.names_in(code)
            self._words |= words
            self._follow("", function.__globals__, variables)
            # It may import them itself.
            self._queues[own].extend((word, [sys.modules[word]]) for word in sorted(words) if word in sys.modules)

    def _visit_class(self, label: str, kind: type, own: bool) -> None:
        if not kinds.is_users_class(kind):
            return
        # __init__ has done its work, and Python itself adds some of the other special names as it goes.
        names = [
            name
            for name, value in vars(kind).items()
            if not name.startswith(("__", "_abc_")) or (callable(value) and name != "__init__")
        ]
        self.variables += self._watch_names(f"{kind.__name__}.", True, vars(kind), names)
        self._watches.append(Watch(kind.__name__, True, lambda: [name for name in vars(kind) if name[:2] != "__"]))
        self._queues[True].extend((base.__name__, [base]) for base in kind.__bases__)

    def _visit_module(self, label: str, module: Any, own: bool) -> None:
        if kinds.is_users_module(vars(module)):
            self._modules.append(module)

    def _follow_modules(self) -> bool:
        """Any code that was reached may have been handed a module, so all of its words may name a variable there."""
        for module in self._modules:
            names = [word for word in self._words if word in vars(module) and not word.startswith("__")]
            self._follow(f"{module.__name__}.", vars(module), names)
        return bool(self._queues[True])

    def _follow(self, prefix: str, variables: dict[str, Any], names: Iterable[str]) -> None:
        new = sorted(name for name in names if (id(variables), name) not in self._followed and name != "__name__")
        self._followed.update((id(variables), name) for name in new)
        if new:
            self.variables += self._watch_names(prefix, True, variables, new)


def _dictionaries(objects: list[Any]) -> list[dict[str, Any]]:
    try:
        return [object.__getattribute__(value, "__dict__") for value in objects]
    except AttributeError:
        return []


def _referents(kind: type, objects: list[Any]) -> list[Any]:
    if kind in (list, tuple):
        return [*chain.from_iterable(objects), *map(len, objects)]
    found = [] if kind is dict else gc.get_referents(*objects)
    if issubclass(kind, dict):
        found += chain.from_iterable(map(dict.keys, objects))
        found += chain.from_iterable(map(dict.values, objects))
    return found


def _numbers(array: Any, part: Any) -> list[Any]:
    return [*array.shape, fingerprint.of_array(array if part is ... else array[part])]


def _pickled(objects: list[Any]) -> list[int | None]:
    """The objects that they refer to have watches of their own."""
    room = _MOST_NATIVE_BYTES / len(objects)
    return [fingerprint.of(value, room, set(map(id, gc.get_referents(value)))) for value in objects]


def _fields(value: Any) -> bytes:
    """The object's own memory, without the count of references to it."""
    return ctypes.string_at(id(value) + object.__basicsize__, type(value).__basicsize__ - object.__basicsize__)

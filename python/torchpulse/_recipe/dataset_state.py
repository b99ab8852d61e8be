"""What a dataset holds. A worker gets a copy of that, so whatever changes in it makes workers unsafe."""

import io
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torchpulse._guest import user_code

_MOST_PARTS = 2000
_ENTERED = ("__main__", "__mp_main__", "argparse", "types", "torch", "torchvision")
_ITEMS = 16  # looked at in a container
_SCALARS = (bool, int, float, str, bytes)
_OPAQUE = (type, types.ModuleType, types.FunctionType, types.MethodType, types.BuiltinFunctionType)
_STREAMS = (io.BufferedReader, io.FileIO, io.TextIOWrapper)


def _is_numpy(value: Any, *names: str) -> bool:
    return type(value).__module__.startswith("numpy") and any(kind.__name__ in names for kind in type(value).__mro__)


def _is_generator(value: Any) -> bool:
    return isinstance(value, (random.Random, torch.Generator)) or _is_numpy(value, "Generator", "RandomState")


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, (list, tuple)):
        return {index: value[index] for index in range(0, len(value), len(value) // _ITEMS + 1)}
    if isinstance(value, dict):
        return dict(zip(range(_ITEMS), value.values(), strict=False))
    if isinstance(value, (*_OPAQUE, torch.Tensor)) or _is_generator(value):
        return {}
    parts = dict(getattr(value, "__dict__", {}))
    # A dataset can also be steered through its class, or through a global such as the epoch.
    fetch = getattr(type(value), "__getitem__", None)
    if isinstance(fetch, types.FunctionType):
        outside = {**fetch.__globals__, **vars(type(value))}
        parts = {name: outside[name] for name in fetch.__code__.co_names if name in outside} | parts
    return parts


def _walk(root: Any, name: str, enters: Callable[[Any], bool]) -> list[tuple[str, Any]]:
    """Breadth first, so that the limit cuts off only what lies deepest."""
    found, seen = [(name, root)], set()
    for path, value in found:
        if len(found) < _MOST_PARTS and not isinstance(value, _SCALARS) and id(value) not in seen and enters(value):
            seen.add(id(value))
            found += [(f"{path}.{k}" if isinstance(k, str) else f"{path}[{k}]", v) for k, v in _parts(value).items()]
    return found


def _shapes_samples(value: Any) -> bool:
    """Other libraries' objects, such as tokenizers and loggers, keep caches and counts that are no one's business."""
    module = type(value).__module__
    if module.partition(".")[0] in _ENTERED or isinstance(value, (torch.utils.data.Dataset, dict, list, tuple)):
        return True
    return user_code.is_user_file(getattr(sys.modules.get(module), "__file__", None) or "")


def _contents(loader: Any) -> list[tuple[str, Any]]:
    return _walk(loader.dataset, "dataset", _shapes_samples) + _walk(loader.collate_fn, "collate_fn", _shapes_samples)


def kind(loader: Any) -> str:
    """Such as "Subset, Photos, default_collate". Loaders of one kind behave alike in a worker."""
    datasets = [value for _, value in _contents(loader) if isinstance(value, torch.utils.data.Dataset)]
    names = [type(dataset).__name__ for dataset in (loader.dataset, *datasets)]
    return ", ".join(dict.fromkeys([*names, getattr(loader.collate_fn, "__name__", type(loader.collate_fn).__name__)]))


def snapshot(loader: Any) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for path, value in _contents(loader):
        if isinstance(value, _SCALARS):
            state[path] = repr(value)[:200]
        elif isinstance(value, (list, tuple, dict, set)) or type(value).__name__ == "deque":
            state[path] = len(value)
        elif isinstance(value, torch.Tensor):
            state[path] = (id(value), 0 if value.is_inference() else value._version)
        elif _is_numpy(value, "ndarray") and not _is_numpy(value, "memmap"):
            state[path] = (id(value), value.flat[:: value.size // 256 + 1].tobytes())
    return state


def first_change(before: dict[str, Any], after: dict[str, Any]) -> str | None:
    """What is set for the first time, such as a file that is opened when needed, is no change."""
    return next((path for path, value in before.items() if after.get(path, value) != value), None)


def hazard(loader: Any) -> str | None:
    """Why workers cannot be added, as far as a look at the dataset tells."""
    if isinstance(loader.dataset, torch.utils.data.IterableDataset):
        return "each worker would get its own copy of the IterableDataset, and could repeat samples"
    for path, value in _contents(loader):
        if isinstance(value, torch.Tensor) and value.device.type != "cpu":
            return f"{path} is on the GPU"
        is_open_file = isinstance(value, _STREAMS) and not value.closed and value.readable() and value is not sys.stdin
        if is_open_file or (isinstance(value, Iterator) and not isinstance(value, io.IOBase)):
            return f"{path} has a position that workers would share or repeat"
    return None


def reseed(dataset: Any, seed: int) -> None:
    """PyTorch seeds the global generators of a worker. A dataset's own would repeat in each worker and each epoch."""
    generators = [value for _, value in _walk(dataset, "", lambda _: True) if _is_generator(value)]
    for number, generator in enumerate(generators):
        own_seed = (seed + 1_000_003 * number) % 2**32
        if isinstance(generator, torch.Generator):
            generator.manual_seed(own_seed)
        elif hasattr(generator, "bit_generator"):
            generator.bit_generator.state = type(generator.bit_generator)(own_seed).state
        else:
            generator.seed(own_seed)

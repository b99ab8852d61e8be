"""One interface to the random generators of Python, NumPy and PyTorch."""

import contextlib
import ctypes
import hashlib
import pickle
import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch

_SEED_RANGE = 2**64


def is_generator(kind: type) -> bool:
    if issubclass(kind, (random.Random, torch.Generator)):
        return not issubclass(kind, random.SystemRandom)
    numpy = sys.modules.get("numpy.random")
    return numpy is not None and issubclass(kind, (numpy.Generator, numpy.RandomState, numpy.BitGenerator))


def global_ones() -> dict[str, Any]:
    found = {"torch's generator": torch.default_generator, "random": vars(random)["_inst"]}
    if "numpy" in sys.modules:
        found["numpy.random"] = sys.modules["numpy"].random.mtrand._rand
    return found


def source(generator: Any) -> Any:
    """What holds the state. Several of NumPy's generators may share one."""
    return getattr(generator, "bit_generator", generator)


def state(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        tensor = generator.get_state()
        return ctypes.string_at(tensor.data_ptr(), tensor.numel())
    if isinstance(generator, random.Random):
        return generator.getstate()
    return pickle.dumps(generator.get_state(legacy=False) if hasattr(generator, "get_state") else generator.state)


def restore(generator: Any, saved: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.frombuffer(bytearray(saved), dtype=torch.uint8))
    elif isinstance(generator, random.Random):
        generator.setstate(saved)
    elif hasattr(generator, "set_state"):
        generator.set_state(pickle.loads(saved))
    else:
        generator.state = pickle.loads(saved)


def restore_all(generators: Sequence[Any], saved: Sequence[Any]) -> None:
    for generator, state_before in zip(generators, saved, strict=True):
        restore(generator, state_before)


def seed(generator: Any, number: int) -> None:
    number %= _SEED_RANGE
    if isinstance(generator, torch.Generator):
        generator.manual_seed(number)
    elif isinstance(generator, random.Random):
        generator.seed(number)
    elif hasattr(generator, "set_state"):
        generator.seed(number % 2**32)
    else:
        generator.state = type(generator)(number).state


def seed_from(generator: Any) -> int:
    """Depends on the state alone, so generators that the script keeps in step, or resets, get equal seeds."""
    return int.from_bytes(hashlib.blake2b(pickle.dumps(state(generator)), digest_size=8).digest(), "little")


def advance(generator: Any) -> None:
    if isinstance(generator, torch.Generator):
        torch.rand((), generator=generator, device=generator.device)
    elif hasattr(generator, "random_raw"):
        generator.random_raw()
    else:
        generator.random()


@contextlib.contextmanager
def preserved(generators: Sequence[Any]) -> Iterator[None]:
    """What the block draws leaves no trace."""
    saved = [state(generator) for generator in generators]
    try:
        yield
    finally:
        restore_all(generators, saved)

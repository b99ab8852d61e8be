"""Reads a loader's batches in ways that show whether another process can read them just as well."""

import contextlib
import os
import random
from collections.abc import Iterator, Sequence
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from torchpulse._guest import main_guard, patch
from torchpulse._recipe.loaders import fingerprint, generators
from torchpulse._recipe.loaders.snapshot import Snapshot
from torchpulse._recorder import describe

ITERABLE = "each worker would get its own copy of the IterableDataset, and could repeat samples"
UNGUARDED = 'each worker would run the script again; put the training under `if __name__ == "__main__":`'


class Source:
    """What makes a loader's batches from its indices."""

    def __init__(self, loader: Any) -> None:
        self.dataset = loader.dataset
        self.collate_fn = loader.collate_fn
        self.is_batched = loader.batch_sampler is not None

    def fetch(self, index: Any) -> Any:
        return _MapDatasetFetcher(self.dataset, self.is_batched, self.collate_fn, False).fetch(index)

    def snapshot(self, **more_roots: Any) -> Snapshot:
        environment = vars(os.environ).get("_data")
        roots = {"dataset": self.dataset, "collate_fn": self.collate_fn, "os.environ": environment}
        # A worker that is not forked is sent all of a method's object.
        return Snapshot(roots | more_roots, whole_objects=not forks())

    def enter_worker(self) -> None:
        """The script's code finds its own dataset in get_worker_info(), and not ours."""
        object.__setattr__(get_worker_info(), "dataset", self.dataset)

    def fixed_batch(self, index: Any, snapshot: Snapshot) -> int | None:
        """The fingerprint of a batch with all chance taken out of it, or None if it has none."""
        with _without_chance(list(snapshot.generators.values())):
            try:
                return fingerprint.of(self.fetch(index))
            except Exception:
                return None

    def hidden_state(self, index: Any, snapshot: Snapshot) -> str | None:
        """State that no snapshot reaches, such as a C library's generator, makes two readings of a batch differ."""
        first = self.fixed_batch(index, snapshot)
        if first is None:
            return "a batch cannot be made in a worker, or not be sent from there"
        # One more sample, so that a cycle does not come round with each batch.
        with _without_chance(list(snapshot.generators.values())), contextlib.suppress(Exception):
            if self.is_batched:
                self.dataset[index[0]]
        if self.fixed_batch(index, snapshot) != first:
            return "its samples depend on state or a random generator that workers would repeat"
        return None


def forks() -> bool:
    return describe.start_method() == "fork"


def plain_obstacle(loader: Any) -> str | None:
    """Why workers cannot be added, whatever the dataset holds."""
    if isinstance(loader.dataset, IterableDataset):
        return ITERABLE
    return UNGUARDED if not forks() and main_guard.is_missing() else None


@contextlib.contextmanager
def _without_chance(known: Sequence[Any]) -> Iterator[None]:
    patches = patch.Patches()
    with generators.preserved(known):
        for generator in known:
            generators.seed(generator, 0)
        # A generator that is made for one sample, as by numpy.random.default_rng(), is safe in any process.
        for owner, name in ((random, "_urandom"), (os, "urandom")):
            patches.set(owner, name, random.Random(0).randbytes)
        try:
            yield
        finally:
            patches.undo()

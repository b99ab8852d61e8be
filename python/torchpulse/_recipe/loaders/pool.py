"""Worker processes that read batches from one snapshot of a dataset, and vouch for each."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils.data import get_worker_info

from torchpulse._recipe import status
from torchpulse._recipe.loaders import fingerprint, generators, parcel
from torchpulse._recipe.loaders.fetching import Source, forks
from torchpulse._recipe.loaders.processes import OwnLoader
from torchpulse._recipe.loaders.snapshot import Snapshot

# Odd, so that no two batches of a pass get the same seed, also from a generator that takes only 32 bits of it.
_SEED_STRIDE = 0x9E3779B97F4A7C15
# The search for hidden state is repeated ever more rarely.
_AUDIT_GROWTH = 8

_Seeds = tuple[list[int], int]  # those of one Task


class Task(NamedTuple):
    indices: Any
    seeds: list[int]  # for the snapshot's generators
    worker_seed: int  # what get_worker_info() gives
    audit: bool


class Reply(NamedTuple):
    batch: Any = None
    drawn_from: tuple[int, ...] = ()  # positions among the snapshot's generators
    problem: str | None = None  # why there is no batch
    lasting: bool = False  # whether new workers would have the problem too


class _Reader:
    """A pool's half in each worker."""

    def __init__(self, source: Source, snapshot: Snapshot, pin: bool) -> None:
        self._source = source
        self._pin = pin
        self._default_dtype = torch.get_default_dtype()
        # The ids of the snapshot's objects in the script's process. A forked worker has the same ones.
        self._script_ids = None if forks() else list(snapshot.objects)
        self._addresses: dict[int, int] | None = None  # those, by the ids here
        self._snapshot: Snapshot | None = snapshot
        self._expected = None if forks() else _summary(snapshot)
        self._started = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_snapshot": None}

    def __getitem__(self, task: Task) -> Reply:
        try:
            return self._read(task)
        except Exception as error:
            return Reply(problem=f"a batch failed in a worker with {status.error_text(error)}")

    def _read(self, task: Task) -> Reply:
        if not self._started:
            self._source.enter_worker()
            torch.set_default_dtype(self._default_dtype)
            self._started = True
        object.__setattr__(get_worker_info(), "seed", task.worker_seed)
        if self._snapshot is None:
            snapshot = self._source.snapshot()
            if difference := _difference(self._expected or set(), _summary(snapshot)):
                return Reply(problem=f"{difference} is not the same in a worker, which is not forked", lasting=True)
            self._snapshot = snapshot
            self._addresses = dict(zip(snapshot.objects, self._script_ids or (), strict=False))
        known = list(self._snapshot.generators.values())
        for generator, seed in zip(known, task.seeds, strict=True):
            generators.seed(generator, seed)
        before = list(map(generators.state, known))
        batch = self._source.fetch(task.indices)
        drawn_from = tuple(n for n, generator in enumerate(known) if generators.state(generator) != before[n])
        if changed := self._snapshot.own.near_change():
            return Reply(problem=f"{changed} changes as samples are read")
        if changed := self._snapshot.own.far_change():
            return Reply(problem=f"{changed} changes as samples are read", lasting=True)
        # Before the audit, which may read into the same objects again.
        packed = parcel.pack(batch, self._address_of, self._pin)
        if task.audit and (problem := self._source.hidden_state(task.indices, self._snapshot)):
            return Reply(problem=problem, lasting=True)
        return Reply(packed, drawn_from)

    def _address_of(self, own_id: int) -> int | None:
        if self._addresses is not None:
            return self._addresses.get(own_id)
        return own_id if self._snapshot is not None and own_id in self._snapshot.objects else None


def _summary(snapshot: Snapshot) -> set[tuple[str, int | None]]:
    """What must agree between the script and a worker that has imported it anew."""
    variables = {(label, fingerprint.of(value)) for label, value in snapshot.variables}
    return variables | {(label, position) for position, label in enumerate(snapshot.generators)}


def _difference(expected: set[tuple[str, int | None]], found: set[tuple[str, int | None]]) -> str | None:
    unknown = {entry for entry in expected if entry[1] is None}
    return min((label for label, _ in (expected ^ found) | unknown), default=None)


class _Tasks:
    """The sampler of a pool's loader."""

    def __init__(self) -> None:
        self.pending: Iterator[Task] = iter(())

    def __iter__(self) -> Iterator[Task]:
        return self.pending


class Pool:
    """The workers end when this is dropped."""

    def __init__(self, source: Source, snapshot: Snapshot, workers: int, prefetch_factor: int, pin: bool) -> None:
        self.snapshot = snapshot
        self._generators = list(snapshot.generators.values())
        self._tasks = _Tasks()
        options = {"prefetch_factor": prefetch_factor, "pin_memory": pin, "persistent_workers": True}
        self._loader = OwnLoader(_Reader(source, snapshot, pin), self._tasks, workers, **options)
        self._replies: Iterator[Any] | None = None
        self._audits = _Audits()
        self._seeds: Iterator[_Seeds] = iter(())

    def begin(self, indices: Iterable[Any], pass_seed: int) -> None:
        """Drops what was read ahead, and reads these batches. Their chance follows from the generators' state now."""
        self._seeds = _seeds(list(map(generators.seed_from, self._generators)), pass_seed)
        self.go_on(indices)

    def go_on(self, indices: Iterable[Any]) -> None:
        """Reads these batches as if they had followed those that it began with."""
        pairs = zip(indices, self._seeds, strict=False)
        self._tasks.pending = _tasks(pairs, self._audits)
        self._replies = None
        self._replies = iter(self._loader)

    def receive(self) -> Reply:
        assert self._replies is not None
        reply = Reply(*next(self._replies))
        if reply.problem is None:
            reply = reply._replace(batch=parcel.unpack(parcel.Parcel(*reply.batch), self.snapshot.objects))
        # As if it had been drawn from here: the next pass gets other numbers, unless the script resets it.
        for position in reply.drawn_from:
            generators.advance(self._generators[position])
        return reply


class _Audits:
    """Which of a pool's batches are searched for hidden state: the first, and then ever fewer."""

    def __init__(self) -> None:
        self._count = 0
        self._next = 1

    def is_due(self) -> bool:
        self._count += 1
        if self._count < self._next:
            return False
        self._next *= _AUDIT_GROWTH
        return True


def _seeds(seeds: list[int], pass_seed: int) -> Iterator[_Seeds]:
    for offset in itertools.count(0, _SEED_STRIDE):
        yield [seed + offset for seed in seeds], (pass_seed + offset) % 2**63


def _tasks(pairs: Iterable[tuple[Any, _Seeds]], audits: _Audits) -> Iterator[Task]:
    for index, seeds in pairs:
        yield Task(index, *seeds, audits.is_due())

"""Worker processes that read batches from one snapshot of a dataset, and vouch for each."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from torchpulse._recipe import status
from torchpulse._recipe.loaders import fingerprint, generators
from torchpulse._recipe.loaders.fetching import OwnLoader, Source, forks
from torchpulse._recipe.loaders.snapshot import Snapshot

# Odd, so that no two batches of a pass get the same seed, also from a generator that takes only 32 bits of it.
_SEED_STRIDE = 0x9E3779B97F4A7C15
# The search for hidden state is repeated ever more rarely.
_AUDIT_GROWTH = 8


class Task(NamedTuple):
    indices: Any
    seeds: list[int]  # for the snapshot's generators
    audit: bool


class Reply(NamedTuple):
    batch: Any = None
    drawn_from: tuple[int, ...] = ()  # positions among the snapshot's generators
    problem: str | None = None  # why there is no batch
    lasting: bool = False  # whether new workers would have the problem too


class _Reader:
    """A pool's half in each worker."""

    def __init__(self, source: Source, snapshot: Snapshot) -> None:
        self._source = source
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
            self._started = True
        if self._snapshot is None:
            snapshot = self._source.snapshot()
            if difference := _difference(self._expected or set(), _summary(snapshot)):
                return Reply(problem=f"{difference} is not the same in a worker, which is not forked", lasting=True)
            self._snapshot = snapshot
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
        if task.audit and (problem := self._source.hidden_state(task.indices, self._snapshot)):
            return Reply(problem=problem, lasting=True)
        return Reply(batch, drawn_from)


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
        self._loader = OwnLoader(_Reader(source, snapshot), self._tasks, workers, **options)
        self._replies: Iterator[Any] | None = None
        self._audits = _Audits()

    def begin(self, indices: Iterable[Any]) -> None:
        """Drops what was read ahead, and reads these batches. Their chance follows from the generators' state now."""
        self._tasks.pending = _tasks(indices, list(map(generators.seed_from, self._generators)), self._audits)
        self._replies = None
        self._replies = iter(self._loader)

    def receive(self) -> Reply:
        assert self._replies is not None
        reply = Reply(*next(self._replies))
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


def _tasks(indices: Iterable[Any], seeds: list[int], audits: _Audits) -> Iterator[Task]:
    for number, index in enumerate(indices):
        yield Task(index, [seed + number * _SEED_STRIDE for seed in seeds], audits.is_due())

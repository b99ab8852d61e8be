"""Whether workers from an earlier pass still have what new ones would get."""

import copy
import os
from typing import Any

from torchpulse._recipe.loaders.fetching import Source
from torchpulse._recipe.loaders.snapshot import Snapshot


class Baseline:
    """The state as workers started, and one batch made from it, in which shows what no snapshot reaches.

    Reading the batch `index` must be known to change nothing.
    """

    def __init__(self, source: Source, snapshot: Snapshot, index: Any) -> None:
        self.obstacle: str | None = None  # why it cannot be told
        if snapshot.unseen:
            self.obstacle = f"a change in {snapshot.unseen} could go unseen, so each pass gets new workers"
            return
        self._source = source
        self._snapshot = snapshot
        self._index = copy.copy(index)
        self._folder = os.stat(".").st_ino
        self._batch = self._read_batch()
        if self._batch is None:
            self.obstacle = "a batch cannot be read again for comparison, so each pass gets new workers"

    def holds(self, source: Source) -> bool:
        if source.dataset is not self._source.dataset or source.collate_fn is not self._source.collate_fn:
            return False
        if os.stat(".").st_ino != self._folder or self._snapshot.everything.any_change():
            return False
        return self._read_batch() == self._batch

    def _read_batch(self) -> int | None:
        batch = self._source.fixed_batch(self._index, self._snapshot)
        self._snapshot.accept_caches()
        return batch

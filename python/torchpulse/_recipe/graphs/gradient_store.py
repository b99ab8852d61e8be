"""The memory in which a backward graph leaves its gradients.

They are handed out as they lie, so the optimizer's graph finds them at the same addresses in each step. While anything
still holds an earlier one, as under accumulation, that keeps its values and the new ones are copies.
"""

from collections.abc import Callable
from typing import Any

import torch


class GradientStore:
    def __init__(self, sources: list[Any]) -> None:
        # Each has a storage of its own, since the script may keep or copy a single one.
        self.slots = [torch.zeros_like(source, requires_grad=False) for source in sources]
        self._storages = [slot.untyped_storage() for slot in self.slots]
        self._handles = [storage._cdata for storage in self._storages]
        self._unversioned = [slot.data for slot in self.slots]
        self._own_uses = 0

    def _uses(self) -> int:
        return sum(map(torch._C._storage_Use_Count, self._handles))

    def fill(self, replay: Callable[[], None]) -> list[Any]:
        uses = self._uses()
        self._own_uses = self._own_uses or uses
        if uses == self._own_uses:
            replay()
            return list(map(torch.Tensor.detach, self.slots))
        earlier = torch._foreach_mul(self.slots, 1)
        replay()
        copies = torch._foreach_mul(self.slots, 1)
        torch._foreach_copy_(self._unversioned, earlier)
        return list(copies)

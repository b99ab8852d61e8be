"""The memory in which a backward graph leaves its gradients.

They are handed out as they lie, so the optimizer's graph finds them at the same addresses in each step. While anything
still holds an earlier one, as under accumulation, that keeps its values and the new ones are copies.
"""

from collections.abc import Callable
from typing import Any

import torch

_ALIGNMENT = 64  # elements


class GradientStore:
    def __init__(self, sources: list[Any]) -> None:
        self._places = []
        sizes: dict[Any, int] = {}
        for source in sources:
            offset = sizes.get(source.dtype, 0)
            self._places.append((source.dtype, source.shape, torch.empty_like(source, device="meta").stride(), offset))
            sizes[source.dtype] = offset + -(-source.numel() // _ALIGNMENT) * _ALIGNMENT
        self._blocks = {dtype: sources[0].new_zeros(size, dtype=dtype) for dtype, size in sizes.items()}
        self.slots = self._cut(self._blocks)
        self._storages = [block.untyped_storage() for block in self._blocks.values()]
        self._handles = [storage._cdata for storage in self._storages]
        self._own_uses = 0

    def _cut(self, blocks: dict[Any, Any]) -> list[Any]:
        # Not views, which would share one version.
        return [blocks[dtype].as_strided(*place).data for dtype, *place in self._places]

    def _uses(self) -> int:
        return sum(map(torch._C._storage_Use_Count, self._handles))

    def fill(self, replay: Callable[[], None]) -> list[Any]:
        uses = self._uses()
        self._own_uses = self._own_uses or uses
        if uses == self._own_uses:
            replay()
            return list(map(torch.Tensor.detach, self.slots))
        earlier = [block.clone() for block in self._blocks.values()]
        replay()
        copies = {dtype: block.clone() for dtype, block in self._blocks.items()}
        torch._foreach_copy_(list(self._blocks.values()), earlier)
        return self._cut(copies)

"""What tune needs to know of the training loop's DataLoader."""

import functools
import random
import sys
from typing import Any

import torch

from torchpulse._recipe.loaders import fetching, forecast, generators
from torchpulse._recorder import describe


def loader_facts(loader: Any) -> dict[str, Any]:
    snapshot = fetching.Source(loader).snapshot()
    hazard = fetching.ITERABLE if isinstance(loader.dataset, torch.utils.data.IterableDataset) else None
    if loader.num_workers == 0:
        hazard = hazard or snapshot.hazard or forecast.obstacle(loader._index_sampler, loader.dataset)
    try:
        batches = len(loader)
    except (TypeError, NotImplementedError):
        batches = None
    size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
    collator = getattr(loader.collate_fn, "__name__", type(loader.collate_fn).__name__)
    private = [label for label in snapshot.generators if label not in generators.global_ones()]
    return {
        "workers": int(loader.num_workers),
        "prefetch_factor": loader.prefetch_factor or 2,
        "persistent": loader.persistent_workers,
        "start_method": describe.start_method(loader.multiprocessing_context),
        "sharing_strategy": torch.multiprocessing.get_sharing_strategy(),
        "pinned": loader.pin_memory,
        "batch_size": size if isinstance(size, int) else None,
        "batches": batches,
        "kind": ", ".join(dict.fromkeys([type(loader.dataset).__name__, *snapshot.dataset_classes, collator])),
        "hazard": hazard or "",
        "generators": [{"path": path, "kind": _kind_at(path, snapshot.generators[path], loader)} for path in private],
    }


def _kind_at(path: str, source: Any, loader: Any) -> str:
    """How the generator is seeded; empty unless `path` is an expression that reaches it in a worker."""
    root, *attributes = path.split(".")
    start = loader.dataset if root == "dataset" else vars(sys.modules["__main__"]).get(root)
    generator = functools.reduce(lambda holder, name: getattr(holder, name, None), attributes, start)
    if generators.source(generator) is not source:
        return ""
    if isinstance(generator, torch.Generator):
        return "torch"
    if isinstance(generator, random.Random) or hasattr(generator, "set_state"):
        return "seed"
    return "" if generator is source else "numpy"

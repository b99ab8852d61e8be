"""Trains a case without `cuda_graphs` and with it, and says what differs.

Without CUDA, a graph is a recorded list of operators that is run again on the same tensors.
"""

import collections
import contextlib
import ctypes
import gc
import json
import random
import traceback

import numpy
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import torchpulse
from torchpulse import _recipe
from torchpulse._recipe import status
from torchpulse._recipe.graphs import device, optimizer, passes, upkeep

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STEPS = 24
counts = collections.Counter()


def by_address(tensor):
    storage = tensor.untyped_storage()
    if storage.nbytes() == 0:
        return tensor.data
    memory = torch.frombuffer((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()), dtype=tensor.dtype)
    return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class Tape(TorchDispatchMode):
    """As a graph does, it keeps the memory that was taken while it was recorded, and only the addresses of the rest."""

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten, self.kept = [], [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        given = [one for one in tree_leaves((args, kwargs)) if torch.is_tensor(one)]
        if operator._schema.is_mutable:
            self.overwritten += [(by_address(one), one.clone()) for one in given]
        result = operator(*args, **(kwargs or {}))
        if not operator.is_view and operator.namespace == "aten":
            self.calls.append((operator, *tree_map_only(torch.Tensor, by_address, (args, kwargs or {}, result))))
            if not operator._schema.is_mutable:
                self.kept.append(tree_map_only(torch.Tensor, lambda one: one.data, result))
        self.kept += [one for one in given if one.dim() == 0 and operator is torch.ops.aten.lift_fresh.default]
        return result

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operator, args, kwargs, result in self.calls:
                for old, new in zip(tree_leaves(result), tree_leaves(operator(*args, **kwargs)), strict=True):
                    if torch.is_tensor(old):
                        old.copy_(new)


class TapeLane:
    def warm_up(self, work):
        work()

    def capture(self, work):
        with Tape() as tape:
            result = work()
        for tensor, old in reversed(tape.overwritten):
            with contextlib.suppress(RuntimeError):
                tensor.copy_(old)
        return tape.replay, result


def use_tapes():
    vars(device).update(
        TYPE="cpu",
        Lane=TapeLane,
        holds=lambda tensor: True,
        is_current=lambda _: True,
        has_room=lambda _: True,
        is_capturing=lambda: False,
        context=lambda: (),
        generator=lambda: torch.default_generator,
        random_position=lambda source: source.get_state(),
        set_random_position=lambda source, state: source.set_state(state),
    )


def outcome(case, settings):
    _recipe.switch(settings)
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(0)
    counts.clear()
    status.warnings.clear()
    upkeep.Spent.seconds = 0
    gc.collect()  # the graphs of earlier cases count towards the limit
    return [tensor.detach().double().cpu() for tensor in case()]


def fault(case, said=None, replays=STEPS // 2, tolerance=2e-4):
    """With `said`, it must never be replayed, and the user must be told that."""
    own = outcome(case, {"fused_optimizer": True})
    tuned = outcome(case, {"fused_optimizer": True, "cuda_graphs": True})
    for position, (first, second) in enumerate(zip(own, tuned, strict=True)):
        if not torch.allclose(first, second, rtol=tolerance, atol=tolerance):
            return f"value {position} differs by {(first - second).abs().max()}"
    if said is None:
        return None if counts["passes"] >= replays else f"{counts['passes']} replays: {status.warnings}"
    return None if counts["passes"] == 0 and said in "".join(status.warnings) else f"{counts}: {status.warnings}"


def counted(owner, name):
    run = owner.run
    owner.run = lambda *args: counts.update([name]) or run(*args)


def report(checks):
    """Prints what is wrong with each, as JSON."""
    if DEVICE == "cpu":
        use_tapes()
        torch.backends.mkldnn.enabled = False
    torchpulse.apply({"fused_optimizer": True, "cuda_graphs": True})
    counted(passes.Passes, "passes")
    counted(optimizer._Step, "steps")
    torch.optim.SGD([torch.ones(1)], lr=1).step()
    gc.freeze()  # what PyTorch has imported by now would slow each collection
    faults = {}
    for name, check in checks.items():
        try:
            faults[name] = check()
        except Exception:
            faults[name] = traceback.format_exc()
    print(json.dumps(faults))

"""Counts what each example asks of a Mac's GPU, on tensors that have shapes and no data. Prints JSON."""

import contextlib
import json
import runpy
import sys
import weakref
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
sys.path.insert(0, str(EXAMPLES))
import common  # noqa: E402


def on_device(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor) and leaf.is_meta]


class Counter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.live = {}
        self.steps = []
        self.begin_step()

    def begin_step(self):
        self.step = dict.fromkeys(["flops", "half_flops", "moved_bytes", "operators", "reads", "peak_bytes"], 0)

    def end_step(self):
        self.steps.append({**self.step, "kept_bytes": sum(self.live.values())})
        self.begin_step()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        inputs = on_device((args, kwargs))
        if inputs and operator is torch.ops.aten._local_scalar_dense.default:
            self.step["reads"] += 1
            return 0.0 if inputs[0].is_floating_point() else False
        result = operator(*args, **kwargs)
        outputs = on_device(result)
        if operator.is_view or not inputs + outputs:
            return result
        self.step["operators"] += 1
        self.step["moved_bytes"] += sum(tensor.nbytes for tensor in inputs + outputs)
        if count := flop_registry.get(operator.overloadpacket):
            self.step["half_flops" if inputs[0].itemsize == 2 else "flops"] += count(*args, **kwargs, out_val=result)
        for storage in (tensor.untyped_storage() for tensor in outputs):
            if id(storage) not in self.live:
                self.live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, id(storage))
        self.step["peak_bytes"] = max(self.step["peak_bytes"], sum(self.live.values()))
        return result


class HalfPrecision(torch.overrides.TorchFunctionMode):
    """Autocast, which the meta device lacks."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if dtype := {F.linear: torch.bfloat16, F.layer_norm: torch.float32, F.cross_entropy: torch.float32}.get(
            function
        ):
            args = [
                value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value for value in args
            ]
        return function(*args, **(kwargs or {}))


class Enough(Exception):
    pass


def count(script):
    """The third step, what it leaves behind, and the number of steps."""
    counter, planned = Counter(), []

    def setup(*args, **kwargs):
        planned.append(real_setup(*args, **kwargs))
        planned[0].device = torch.device("meta")
        return planned[0]

    def tick(watch, samples):
        counter.end_step()
        if len(counter.steps) == 3:
            raise Enough

    common.setup, common.Stopwatch.tick = setup, tick
    sys.argv = [str(script), "--device", "mps"]
    with counter, contextlib.suppress(Enough), contextlib.redirect_stdout(sys.stderr):
        runpy.run_path(str(script), run_name="__main__")
    _, before, step = counter.steps
    return {**step, "leaked_bytes": step["kept_bytes"] - before["kept_bytes"], "steps": planned[0].steps}


if __name__ == "__main__":
    real_setup = common.setup
    torch.autocast = lambda device, dtype, enabled: HalfPrecision() if enabled else contextlib.nullcontext()
    # The unfused optimizer, which moves more bytes, stands in for the fused one.
    adamw = torch.optim.AdamW
    torch.optim.AdamW = lambda parameters, fused, **options: adamw(parameters, **options)
    scripts = [path for path in sorted(EXAMPLES.glob("*.py")) if "setup(steps=" in path.read_text()]
    print(json.dumps({script.name: count(script) for script in scripts}))

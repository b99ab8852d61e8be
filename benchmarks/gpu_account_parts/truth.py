"""PyTorch's own figures for a workload, as JSON: truth.py KIND. Nothing of torchpulse is used."""

import bisect
import contextlib
import json
import os
import sys
import tempfile
import time
from collections import Counter

import torch
import workloads
from torch.profiler import ProfilerActivity, profile, record_function
from torch.utils.flop_counter import FlopCounterMode

ON_GPU = ("kernel", "gpu_memcpy", "gpu_memset")


def events_of(profiler):
    with tempfile.NamedTemporaryFile("r", suffix=".json") as file:
        profiler.export_chrome_trace(file.name)
        with open(file.name) as written:
            return sorted((it for it in json.load(written)["traceEvents"] if "dur" in it), key=lambda it: it["ts"])


def is_library(file):
    return "-packages/" in file and "/torch/" not in file


def mark_line(frame, event, argument):
    """The profiler's stacks name a function's first line, so each line that runs leaves a mark in the trace."""
    file = frame.f_code.co_filename
    if sys.argv[1] == "compiled" and frame.f_code.co_name != "train":
        return None  # the compiler's code has the model's file, but none of its lines
    if file != workloads.__file__ and not (sys.argv[1] == "trainer" and is_library(file)):
        return None
    at = frame.f_back if event == "return" else frame
    while at is not None and at.f_code.co_filename != workloads.__file__ and not is_library(at.f_code.co_filename):
        at = at.f_back
    if at is not None:
        with record_function(f"line {os.path.basename(at.f_code.co_filename)}:{at.f_lineno}"):
            pass
    return mark_line


@contextlib.contextmanager
def marking_lines():
    frame = sys._getframe()
    while frame is not None:
        frame.f_trace = (
            mark_line
            if frame.f_code.co_filename == workloads.__file__ or is_library(frame.f_code.co_filename)
            else None
        )
        frame = frame.f_back
    sys.settrace(mark_line)
    yield
    sys.settrace(None)


def line_shares(events):
    marks = [it for it in events if it["name"].startswith("line ") and it["cat"] == "user_annotation"]
    nodes = [it for it in events if it["name"].startswith("autograd::engine::evaluate_function")]

    def last_before(ordered, moment):
        index = bisect.bisect_right(ordered, moment, key=lambda it: it["ts"])
        return ordered[index - 1] if index else {"name": "line ?", "ts": 0, "dur": 0}

    forward = (it for it in events if it["cat"] == "cpu_op" and it["tid"] == marks[0]["tid"])
    made_at = {it["args"]["Sequence number"]: it["ts"] for it in forward if "Sequence number" in it["args"]}
    launches = {it["args"]["correlation"]: it["ts"] for it in events if it["cat"] in ("cuda_runtime", "cuda_driver")}
    times = Counter()
    for kernel in (it for it in events if it["cat"] in ON_GPU):
        moment = launches.get(kernel["args"]["correlation"], 0)
        node = last_before(nodes, moment)
        if moment < node["ts"] + node["dur"]:
            moment = made_at.get(node["args"].get("Sequence number"), moment)
        times[last_before(marks, moment)["name"].removeprefix("line ")] += kernel["dur"]
    return {line: spent / times.total() for line, spent in times.most_common(12)}


def busy_ms(events):
    total = reached = 0
    for it in (it for it in events if it["cat"] in ON_GPU):
        total += max(it["ts"] + it["dur"] - max(it["ts"], reached), 0)
        reached = max(reached, it["ts"] + it["dur"])
    return total / 1000


def addresses(tensors):
    return {it.untyped_storage().data_ptr() for it in tensors if torch.is_tensor(it) and it.is_cuda}


def blocks_in_use():
    blocks = (block for segment in torch.cuda.memory._snapshot()["segments"] for block in segment["blocks"])
    return {block["address"]: block["requested_size"] for block in blocks if block["state"] == "active_allocated"}


def memory_parts(before, old_gradients, trace, model, optimizer):
    """Plays one step's allocations again, and sorts the blocks at the peak by what they were or became."""
    known = dict.fromkeys(old_gradients, "gradients")
    known |= dict.fromkeys(addresses([*model.parameters(), *model.buffers()]), "weights")
    known |= dict.fromkeys(addresses(it for state in optimizer.state.values() for it in state.values()), "optimizer")
    gradients = addresses(weight.grad for weight in model.parameters())
    last_made = {event["addr"]: index for index, event in enumerate(trace) if event["action"] == "alloc"}
    alive = {address: (known.get(address, "other"), size) for address, size in before.items()}
    parts = Counter()
    for part, size in alive.values():
        parts[part] += size
    peak = parts.copy()
    for index, event in enumerate(trace):
        if event["action"] == "alloc":
            is_gradient = event["addr"] in gradients and last_made[event["addr"]] == index
            alive[event["addr"]] = ("gradients" if is_gradient else "activations", event["size"])
            parts[alive[event["addr"]][0]] += event["size"]
            peak = max(peak, parts.copy(), key=Counter.total)
        elif event["action"] == "free_requested" and event["addr"] in alive:
            part, size = alive.pop(event["addr"])
            parts[part] -= size
    return peak


def measure(kind, result):
    """Goes on by one step at each `yield`."""
    for _ in range(4):
        model, optimizer = yield
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(10):
        yield
    torch.cuda.synchronize()
    result.update(step_ms=(time.perf_counter() - start) * 100, peak_bytes=torch.cuda.max_memory_allocated())

    before, old_gradients = blocks_in_use(), addresses(weight.grad for weight in model.parameters())
    torch.cuda.memory._record_memory_history(context=None)
    yield
    trace = torch.cuda.memory._snapshot()["device_traces"][0]
    torch.cuda.memory._record_memory_history(None)
    result["memory"] = parts = memory_parts(before, old_gradients, trace, model, optimizer)
    parts["other"] += result["peak_bytes"] - parts.total()  # what the allocator adds in rounding sizes up

    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        with marking_lines():
            yield
            yield
        torch.cuda.synchronize()
    events = events_of(profiler)
    result.update(lines=line_shares(events), busy=busy_ms(events) / 2 / result["step_ms"])

    # The counter would have the compiled model compiled again, and its arithmetic is the transformer's.
    with FlopCounterMode(display=False) if kind != "compiled" else contextlib.nullcontext() as counter:
        yield
    result["flops"] = counter and counter.get_total_flops()
    print(json.dumps(result), flush=True)
    os._exit(0)


if __name__ == "__main__":
    steps = measure(sys.argv[1], {})
    next(steps)
    workloads.train(sys.argv[1], after_step=lambda *state: steps.send(state))

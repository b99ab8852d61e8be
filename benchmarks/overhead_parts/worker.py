"""Runs an unchanged workload under one monitor: worker.py MONITOR MODE SCRIPT [ARGS].

It gets between the steps through the workloads' own stopwatch. In the mode "whole" the workload runs freely. In "turns"
it waits for a line on stdin before each window of steps, and prints what a step took. The line is "on" or "off", for
torchpulse's hooks, and the numbers of untimed and timed steps. --launch-bound in ARGS keeps it to one core.
"""

import contextlib
import json
import os
import runpy
import sys
import time
from importlib.machinery import SourceFileLoader
from pathlib import Path


class Bare:
    def start(self, model):
        pass

    def next_step(self):
        pass

    def stop(self):
        pass

    def switch(self, on):
        pass


class Torchpulse(Bare):
    def start(self, model):
        from torchpulse import _probe

        assert _probe.recording()

    def switch(self, on):
        from torchpulse._recorder import hooks, lifecycle

        # Installing slows the next steps by a microsecond even if the hooks are gone again, so every window does it.
        hooks.remove()
        lifecycle.install_hooks(sys.modules["torch"])
        if not on:
            hooks.remove()


class Profiler(Bare):
    def start(self, model):
        import torch

        self.profile = torch.profiler.profile()
        self.profile.start()

    def stop(self):
        self.profile.stop()


class TraceML(Bare):
    def __init__(self):
        import traceml_ai

        traceml_ai.init(mode="auto", connect_timeout_sec=120, on_missing_aggregator="raise")
        self.trace_step = traceml_ai.trace_step

    def start(self, model):
        self.model, self.step = model, self.trace_step(model)
        self.step.__enter__()

    def next_step(self):
        self.stop()
        self.start(self.model)

    def stop(self):
        self.step.__exit__(None, None, None)


def keep_to_one_core():
    """Where the backward pass's thread happens to run moves a GPU's short step by far more than a monitor does."""
    core = {max(os.sched_getaffinity(0))}
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), core)


def whole(monitor, model, launch_bound):
    if launch_bound:
        keep_to_one_core()
    monitor.start(model)
    while True:
        yield
        monitor.next_step()


def turns(monitor, model, launch_bound):
    import torch

    def wall_clock_ns():
        torch.cuda.synchronize()
        return time.perf_counter_ns()

    on_gpu = next(model.parameters()).is_cuda
    clock_ns = wall_clock_ns if on_gpu else time.process_time_ns
    if not on_gpu or launch_bound:
        keep_to_one_core()
    print("ready", flush=True)
    for order in sys.stdin:
        hooks, untimed, timed = order.split()
        monitor.switch(hooks == "on")
        monitor.start(model)
        for step in range(int(untimed) + int(timed)):
            if step == int(untimed):
                start = clock_ns()
            yield
            monitor.next_step()
        step_us = (clock_ns() - start) / int(timed) / 1000
        monitor.stop()
        print(step_us, flush=True)
    sys.exit()


def time_own_imports():
    """PyTorch's own start takes seconds, and varies by more than all that a monitor should add to it."""
    seconds, execute = [], SourceFileLoader.exec_module

    def timed(loader, module):
        start = time.perf_counter()
        execute(loader, module)
        if module.__name__ in ("torch", "torch._dynamo"):
            seconds.append(time.perf_counter() - start)

    SourceFileLoader.exec_module = timed
    return seconds


def main():
    launch_bound = "--launch-bound" in sys.argv
    name, mode, *sys.argv = (word for word in sys.argv[1:] if word != "--launch-bound")
    sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))
    import_seconds = time_own_imports()
    import common

    monitor = {"bare": Bare, "torchpulse": Torchpulse, "torch.profiler": Profiler, "TraceML": TraceML}[name]()

    class Stopwatch(common.Stopwatch):
        def tick(self, samples):
            if self.steps == 0:
                model = sys._getframe(1).f_locals["model"]
                self.between_steps = {"whole": whole, "turns": turns}[mode](monitor, model, launch_bound)
            next(self.between_steps)
            super().tick(samples)

        def report(self, loss):
            seconds = self._now() - self.start
            step_ms = 1000 * seconds / (self.steps - common.WARMUP_STEPS)
            print(json.dumps({"step_ms": step_ms, "import_s": sum(import_seconds)}), flush=True)
            monitor.stop()

    common.Stopwatch = Stopwatch
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()

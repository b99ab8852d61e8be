"""One recording of this process: its start, what the probe asks of Python meanwhile, and its end."""

from __future__ import annotations

import atexit
import functools
import os
import platform
import sys
import time
from typing import Any

from torchpulse import _devices, _probe
from torchpulse._guest import active, guard, notes, patch, ranks, steps, user_code
from torchpulse._guest.guard import guarded
from torchpulse._guest.variables import whole_number
from torchpulse._recorder import contents, describe, framework_logs, hooks, watchers
from torchpulse._recorder.memory import Memory, limits
from torchpulse._recorder.progress import Progress

_SHORTEST_GAP_NS, _SHORTEST_QUIET_GAP_NS = 10_000_000, 200_000_000
_LONGEST_GAP_NS = 1_000_000_000
# Models that may be noted at first, and at least after each tick: a sweep brings new ones, but a script that calls its
# layers itself must not fill the run with them.
_FIRST_MODEL_NOTES, _FURTHER_MODEL_NOTES = 64, 8
_ADAPTED = ("cuda", "mps")

_current: Recording | None = None
# A forked child must not free its parent's GPU buffers.
_inherited: list[Recording] = []


class Recording:
    def __init__(self, torch: Any, is_block: bool) -> None:
        self.torch = torch
        self.adapter = _devices.Adapter(torch, None)
        self._first_step_ns = 0
        self._next_sample_ns = 0
        self.shortest_gap_ns = _SHORTEST_GAP_NS
        self._model: tuple[notes.Model, notes.Place] | None = None
        self._model_notes_left = _FIRST_MODEL_NOTES
        self._work_devices: set[str] = set()
        self._device_memory = guarded(lambda: self.adapter.memory(), "the device's memory")
        self._tick_device = guarded(lambda step: self.adapter.tick(step), "device")
        self._look_at_device = guarded(lambda look, *steps: getattr(self.adapter, look)(*steps), "kernel timing")
        self.sample_memory = guarded(self._sample_memory, "memory")
        self.memory = Memory(torch, lambda: self.adapter)
        self._first_steps = guarded(self._describe_loop, "set-up")
        progress = Progress(user_code.user_frame() if is_block else None)
        self._tick_progress = guarded(progress.tick, "progress")
        self._before_pass = guarded(progress.before_pass, "progress")

    def callbacks(self) -> dict[str, Any]:
        return {
            "describe_model": guarded(self._describe_model),
            "inside_model": guarded(self.inside_model),
            "describe_optimizer": guarded(self._describe_optimizer, "optimizer"),
            "describe_loader": guarded(self._describe_loader, "loader"),
            "note_device": guarded(self._note_device),
            "keep_loss": guarded(self._keep_loss),
            "after_wait": guarded(lambda tensor, value: self.adapter.after_wait(tensor, value), "after_wait"),
            "tick": self._tick,
            **self.memory.callbacks(),
            "begin_look": self._begin_look,
            "end_look": self._end_look,
        }

    def describe_process(self) -> None:
        torch = self.torch
        rank, world_size = ranks.joined(torch) or ranks.announced()
        # Not is_available(): that would start the driver before the script has chosen its devices, and spoil fork.
        built = "cuda" if torch.version.cuda else "mps" if _may_have_mps(torch.backends.mps) else "cpu"
        fields: dict[str, Any] = {"rank": rank, "world_size": world_size, "built_for": built, "device": "cpu"}
        # A script may try the GPU out and then leave its model on the CPU.
        unknown = sorted(self._work_devices - {"cpu", *_ADAPTED})
        if unknown and self.adapter.type == "cpu":
            fields["device"] = unknown[0]
        elif self._work_devices != {"cpu"}:
            fields.update(guarded(self.adapter.describe, "the device's name")() or {}, device=self.adapter.type)
        notes.Process(python=platform.python_version(), torch=torch.__version__, **fields).send()

    def _note_work(self, device: Any) -> None:
        """`device` is a model's or a loss's. The meta device does no work."""
        if device.type not in self._work_devices and device.type != "meta":
            self._work_devices.add(device.type)
            self._adapt_to(device)
            self.describe_process()

    def _note_device(self, tensor: Any) -> None:
        self._adapt_to(tensor.device)

    def _adapt_to(self, device: Any) -> None:
        if self.adapter.type == "cpu" and device.type in _ADAPTED:
            self.adapter = _devices.adapter_for(self.torch, device)
            _probe.device_seen()
            self.describe_process()

    def _keep_loss(self, loss: Any, number: int) -> bool:
        if self.adapter.type == "cpu" or self.adapter.type not in self._work_devices:
            self._note_work(loss.device)
        return self.adapter.keep_loss(loss, number)

    def _describe_model(self, module: Any, number: int) -> tuple[str, str, int] | None:
        """Its class, the class whose method calls it, and its parameters. None if it is no model."""
        self._model = None
        # A tensor of the script's own class would run its __torch_function__.
        with self.torch._C.DisableTorchFunction():
            model, device = describe.model(self.torch, module, number)
        if model is None:
            return None
        if device is not None:
            self._note_work(device)
        self.memory.add_model(module)
        caller = ""
        if self._model_notes_left > 0:
            self._model_notes_left -= 1
            place = user_code.user_line()
            self._model = (model, place)
            model.send(place)
            describe.framework()  # memory may run out before the first step
            caller = contents.calling_class(self.torch, sys._getframe().f_back)
        return model.class_, caller, model.parameters

    def _describe_optimizer(self, optimizer: Any) -> None:
        self.memory.add_optimizer(optimizer)
        describe.optimizer(optimizer)

    def _describe_loader(self, loader: Any, identity: int) -> None:
        self._before_pass(loader)
        describe.loader(loader, identity)
        self.memory.add_loader(loader)

    def inside_model(self) -> None:
        """Frameworks turn autocast on inside the outermost call."""
        if self._model is not None and self._model[0].autocast is None:
            model, place = self._model
            model.autocast = describe.autocast_dtype(self.torch, model.device)
            if model.autocast is not None:
                model.send(place)

    def _describe_loop(self) -> None:
        self.describe_process()
        describe.framework()
        describe.multiprocessing(self.torch)

    def _sample_memory(self) -> int:
        figures = self._device_memory() or _devices.Memory()
        size = _probe.memory(*(-1 if figure is None else figure for figure in figures))
        return size if figures.allocated_bytes is None else figures.allocated_bytes

    def _begin_look(self) -> None:
        watchers.begin_look()
        self.memory.begin_look()
        self._look_at_device("begin_look")

    def _end_look(self, step_count: int) -> None:
        """The device's comes first, so that it sees nothing of what the watchers then do."""
        self._look_at_device("end_look", step_count)
        self.memory.end_look(step_count)
        watchers.end_look(step_count)

    def _tick(self, step: int) -> int:
        """`step` is 0 whenever steps have a better source. Returns the nanoseconds until the next tick."""
        self._model_notes_left = max(self._model_notes_left, _FURTHER_MODEL_NOTES)
        for callback in steps.step_callbacks:
            callback()
        eager = self._tick_device(step) or steps.step_callbacks
        now = time.monotonic_ns()
        if step == 0:
            self._first_step_ns = self._next_sample_ns = now
            self._first_steps()
            self.memory.note_limit()
        if now >= self._next_sample_ns:
            # A thirtieth of the run so far: a short run gets enough samples, and a long one pays next to nothing.
            gap_ns = max((now - self._first_step_ns) // 30, self.shortest_gap_ns)
            self._next_sample_ns = now + min(gap_ns, _LONGEST_GAP_NS)
            in_use = self.sample_memory() or 0
            self.memory.tick(in_use)
            watchers.tick(step, in_use)
        self._tick_progress(step)
        return 0 if eager else self._next_sample_ns - now


def _may_have_mps(backend: Any) -> bool:
    """PyTorch keeps the answer of is_available(), so asking does no harm once the script has asked."""
    was_asked = hasattr(backend.is_available, "cache_info") and backend.is_available.cache_info().currsize > 0
    return bool(backend.is_available() if was_asked else backend.is_built())


def start(torch: Any, address: str, at_exit: bool = True) -> bool:
    """Hook PyTorch and record to the recorder at `address`. False if that cannot be reached."""
    user_code.note_runtime_folders()
    patch.use_compiler_check(torch)
    _probe.configure({"wake": guarded(lambda: _wake(torch, address), "wake")})
    # multiprocessing's children are mostly data workers, and get a ring only once they show otherwise.
    if "--multiprocessing-fork" in sys.orig_argv or any("multiprocessing.forkserver" in word for word in sys.orig_argv):
        _probe.disconnect(True)
    elif not _connect(torch, address, is_block=not at_exit):
        return False
    active.probe = _probe
    _mind_exits_and_forks()
    install_hooks(torch)
    # No hook has seen the graphs that were captured before a block began.
    if torch.cuda.is_initialized() and hooks.has_instance(torch.cuda.CUDAGraph):
        _stop_tracing(for_graph=True)
    watchers.attach(torch)
    if at_exit:
        atexit.register(finish)
    return True


@functools.cache
def _mind_exits_and_forks() -> None:
    # It must not ask for the GIL of an interpreter that is shutting down.
    atexit.register(_probe.end_sampler)
    # From 3.12 Python warns of a fork beside another thread. The next hook starts the sampler again.
    if sys.version_info >= (3, 12):
        os.register_at_fork(before=_probe.pause_sampler)
    # The sampler may have shortened Python's switch interval for a moment, which a child must not keep.
    os.register_at_fork(after_in_child=_probe.pause_sampler)
    # A data worker that is forked during a close look must not go on following operators.
    os.register_at_fork(after_in_child=_probe.forget_trace)


def install_hooks(torch: Any) -> None:
    hooks.install(torch, stop_tracing=_stop_tracing, sample_memory=_sample_memory, training_gpu=_training_gpu)
    framework_logs.install()
    guarded(limits.watch_fractions)(torch)
    patch.while_recording.around(torch.optim.Optimizer, "__init__", lambda args, _: _probe.call(_add_optimizer, args))


def _add_optimizer(args: Any) -> None:
    if _current is not None and args:
        _current.memory.add_optimizer(args[0])


def _wake(torch: Any, address: str) -> None:
    if torch.utils.data.get_worker_info() is None and _connect(torch, address):
        # A child of multiprocessing ends without running atexit handlers.
        utilities = sys.modules.get("multiprocessing.util")
        if utilities is not None:
            utilities.Finalize(None, finish, exitpriority=0)


def _connect(torch: Any, address: str, is_block: bool = False) -> bool:
    global _current
    if not _probe.connect(address):
        return False
    if _current is not None:
        _inherited.append(_current)
    _current = Recording(torch, is_block)
    _probe.configure(_current.callbacks())
    guarded(_current.describe_process)()
    _probe.enable_sampler(whole_number("TORCHPULSE_STALL_SECONDS", 10) * 1_000_000_000)
    return True


def note_autocast() -> None:
    """For a model that is compiled, and so shows no call inside it."""
    if _current is not None:
        _current.inside_model()


def keep_quiet() -> None:
    """For steps that stand for a long run. Recording is densest in a loop's first second, and slows Python there."""
    _probe.end_sampler()
    if _current is not None:
        _current.shortest_gap_ns = _SHORTEST_QUIET_GAP_NS


def _stop_tracing(for_graph: bool = False) -> None:
    from torchpulse._devices.kernel_windows import KernelWindows, traces_graphs

    if for_graph and traces_graphs():
        _probe.look_soon()
    else:
        KernelWindows.yielded = True
    if _current is not None and _probe.recording():
        _current.adapter.stop_tracing()


def _training_gpu() -> Any:
    return _current.adapter.device if _current is not None and _current.adapter.type == "cuda" else None


def _sample_memory() -> None:
    if _current is not None and _probe.recording():
        _current.sample_memory()


def finish() -> None:
    """Report what is still owed, and stop recording."""
    global _current
    if _current is None or not _probe.recording():
        return
    try:
        with guard.muted():
            error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
            if error is not None:
                guarded(describe.exception)(error)
            _current.memory.finish(error)
            guarded(_current.adapter.finish, "last losses")()
            _current.sample_memory()
            watchers.finish()
    finally:
        _probe.disconnect(False)
        _current = None


def stop() -> None:
    """Finish, and remove every hook."""
    finish()
    active.probe = None
    watchers.detach()
    hooks.remove()
    steps.step_callbacks.clear()

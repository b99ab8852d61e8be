"""One recording of this process: its start, what the probe asks of Python meanwhile, and its end."""

from __future__ import annotations

import _thread
import atexit
import os
import platform
import sys
import time
from typing import Any

from torchpulse import _devices, _probe
from torchpulse._guest import active, guard, notes, patch, steps, user_code
from torchpulse._guest.guard import guarded
from torchpulse._recorder import describe, hooks, watchers

_SHORTEST_GAP_NS = 10_000_000
_LONGEST_GAP_NS = 1_000_000_000
_MAX_MODEL_NOTES = 64

_current: Recording | None = None
# A forked child must not free its parent's GPU buffers.
_inherited: list[Recording] = []


class Recording:
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.adapter = _devices.Adapter(torch, None)
        self._first_step_ns = 0
        self._next_sample_ns = 0
        self._model: tuple[notes.Model, notes.Place] | None = None
        self._models_noted = 0
        self._work_devices: set[str] = set()
        self._device_memory = guarded(lambda: self.adapter.memory(), "the device's memory")
        self._tick_device = guarded(lambda step: self.adapter.tick(step), "device")
        self.sample_memory = guarded(self._sample_memory, "memory")
        self._first_steps = guarded(self._describe_loop, "set-up")

    def callbacks(self) -> dict[str, Any]:
        return {
            "describe_model": guarded(self._describe_model),
            "inside_model": guarded(self._inside_model),
            "describe_optimizer": guarded(describe.optimizer),
            "describe_loader": guarded(describe.loader),
            "note_device": guarded(self._note_device),
            "keep_loss": guarded(self._keep_loss),
            "after_wait": guarded(lambda tensor, value: self.adapter.after_wait(tensor, value), "after_wait"),
            "tick": self._tick,
        }

    def describe_process(self) -> None:
        torch, distributed = self.torch, self.torch.distributed
        if distributed.is_available() and distributed.is_initialized():
            rank, world_size = distributed.get_rank(), distributed.get_world_size()
        else:
            rank, world_size = _whole_number("RANK", 0), _whole_number("WORLD_SIZE", 1)
        # Not is_available(): that would start the driver before the script has chosen its devices, and spoil fork.
        built = "cuda" if torch.version.cuda else "mps" if torch.backends.mps.is_built() else "cpu"
        fields = {"rank": rank, "world_size": world_size, "built_for": built, "device": "cpu"}
        # A script may try the GPU out and then leave its model on the CPU.
        if self._work_devices != {"cpu"}:
            fields.update(guarded(self.adapter.describe, "the device's name")() or {}, device=self.adapter.type)
        notes.Process(python=platform.python_version(), torch=torch.__version__, **fields).send()

    def _note_work(self, tensor: Any) -> None:
        """`tensor` is a model's or a loss."""
        if tensor is not None and tensor.device.type not in self._work_devices:
            self._work_devices.add(tensor.device.type)
            self._note_device(tensor)
            self.describe_process()

    def _note_device(self, tensor: Any) -> None:
        if self.adapter.type == "cpu" and tensor is not None and tensor.device.type in ("cuda", "mps"):
            self.adapter = _devices.adapter_for(self.torch, tensor.device)
            _probe.device_seen()
            self.describe_process()

    def _keep_loss(self, loss: Any, number: int) -> bool:
        if self.adapter.type == "cpu" or self.adapter.type not in self._work_devices:
            self._note_work(loss)
        return self.adapter.keep_loss(loss, number)

    def _describe_model(self, module: Any) -> bool:
        self._model = None
        if not describe.is_model(module):
            return False
        self._note_work(describe.first_tensor(module))
        if self._models_noted < _MAX_MODEL_NOTES:
            self._models_noted += 1
            frame = user_code.user_frame()
            place = frame and (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
            self._model = (describe.model(self.torch, module), place)
            self._model[0].send(place)
        return True

    def _inside_model(self) -> None:
        """Frameworks turn autocast on inside the outermost call."""
        if self._model is not None and self._model[0].autocast is None:
            model, place = self._model
            model.autocast = describe.autocast_dtype(self.torch, model.device)
            if model.autocast is not None:
                model.send(place)

    def _describe_loop(self) -> None:
        self.describe_process()
        describe.framework()

    def _sample_memory(self) -> int:
        figures = self._device_memory() or _devices.Memory()
        size = _probe.memory(*(-1 if figure is None else figure for figure in figures))
        return size if figures.allocated_bytes is None else figures.allocated_bytes

    def _tick(self, step: int) -> int:
        """Returns the nanoseconds until it wants to be called again."""
        for callback in steps.step_callbacks:
            callback()
        eager = self._tick_device(step) or steps.step_callbacks
        now = time.monotonic_ns()
        if step == 0:
            self._first_step_ns = self._next_sample_ns = now
            self._first_steps()
        if now >= self._next_sample_ns:
            # A thirtieth of the run so far: a short run gets enough samples, and a long one pays next to nothing.
            self._next_sample_ns = now + min(max((now - self._first_step_ns) // 30, _SHORTEST_GAP_NS), _LONGEST_GAP_NS)
            watchers.tick(step, self.sample_memory() or 0)
        return 0 if eager else self._next_sample_ns - now


def _whole_number(variable: str, default: int) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() and len(value) < 8 else default


def start(torch: Any, address: str, at_exit: bool = True) -> bool:
    """Hook PyTorch and record to the recorder at `address`. False if that cannot be reached."""
    user_code.note_runtime_folders()
    patch.use_compiler_check(torch)
    _probe.configure({"wake": guarded(lambda: _wake(torch, address), "wake")})
    # multiprocessing's children are mostly data workers, and get a ring only once they show otherwise.
    if "--multiprocessing-fork" in sys.orig_argv or any("multiprocessing.forkserver" in word for word in sys.orig_argv):
        _probe.disconnect(True)
    elif not _connect(torch, address):
        return False
    active.probe = _probe
    install_hooks(torch)
    watchers.attach(torch)
    if at_exit:
        atexit.register(finish)
    return True


def install_hooks(torch: Any) -> None:
    hooks.install(torch, stop_tracing=_stop_tracing, sample_memory=_sample_memory, training_gpu=_training_gpu)


def _wake(torch: Any, address: str) -> None:
    if torch.utils.data.get_worker_info() is None and _connect(torch, address):
        # A child of multiprocessing ends without running atexit handlers.
        utilities = sys.modules.get("multiprocessing.util")
        if utilities is not None:
            utilities.Finalize(None, finish, exitpriority=0)


def _connect(torch: Any, address: str) -> bool:
    global _current
    if not _probe.connect(address):
        return False
    if _current is not None:
        _inherited.append(_current)
    _current = Recording(torch)
    _probe.configure(_current.callbacks())
    guarded(_current.describe_process)()
    stall_ns = _whole_number("TORCHPULSE_STALL_SECONDS", 10) * 1_000_000_000
    # Not a threading.Thread, so that the script does not find it among its own.
    _thread.start_new_thread(_probe.run_sampler, (_probe.generation(), stall_ns))
    return True


def _stop_tracing() -> None:
    from torchpulse._devices.kernel_windows import KernelWindows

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
            error = getattr(sys, "last_value", None)
            if error is not None and not hasattr(sys, "ps1"):
                guarded(describe.exception)(error)
            _current.sample_memory()
            guarded(_current.adapter.finish, "last losses")()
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

"""Finds the script's regions that switch off CUDA's autocast, while that of another device is the one in use."""

from __future__ import annotations

import sys
from types import FrameType, ModuleType

from torchpulse._guest import notes, patch, user_code
from torchpulse._recorder.watchers.cuda_calls import DEPRECATION_WRAPPERS
from torchpulse._recorder.watchers.watcher import Watcher

_MODULE = "torch.amp.autocast_mode"
_BETWEEN = ("torch.cuda.amp.autocast_mode", "torch.cpu.amp.autocast_mode", *DEPRECATION_WRAPPERS)
_MOST_CONTEXTS = 1000  # a loop makes the same ones in every step


class CudaGuards(Watcher):
    def __init__(self, torch: ModuleType) -> None:
        super().__init__(torch)
        self._contexts = 0
        self._in_use: set[str] = set()
        self._switched_off: set[tuple[str, str]] = set()  # a device, and the file that does so
        self._guards: set[tuple[str, int, str]] = set()
        self._sent: set[tuple[str, int, str]] = set()

    def attach(self) -> None:
        # From PyTorch 2.4, each context asks this helper as it is made.
        helper = "is_autocast_available"
        patch.while_recording.around_if_present(sys.modules.get(_MODULE), helper, self._before_helper)

    def _before_helper(self, args: object, kwargs: object) -> None:
        if self._contexts < _MOST_CONTEXTS:
            self.guarded(self._see_context, sys._getframe(2))  # past the wrapper

    def _see_context(self, made: FrameType) -> None:
        self._contexts += 1
        if made.f_globals.get("__name__") != _MODULE:
            return
        device, enabled = made.f_locals.get("device_type"), made.f_locals.get("enabled")
        if type(device) is not str:
            return
        if enabled is True and device != "cuda":
            self._in_use.add(device)
        caller = made.f_back
        while caller and caller.f_globals.get("__name__") in _BETWEEN:
            caller = caller.f_back
        if enabled is False and caller and user_code.is_user_file(file := caller.f_code.co_filename):
            self._switched_off.add((device, file))
            if device == "cuda":
                self._guards.add((file, caller.f_lineno, caller.f_code.co_name))

    def tick(self, step: int, memory_bytes: int) -> None:
        for place in sorted(self._guards - self._sent):
            if any((device, place[0]) not in self._switched_off for device in self._in_use):
                self._sent.add(place)
                notes.CudaOnlyCall(call='torch.autocast("cuda", enabled=False)').send(place)

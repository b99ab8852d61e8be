"""Finds the script's calls that do nothing without CUDA.

The public functions stay as they are, so their warnings, their tracebacks and torch.compile's view of them do too.
Each of them asks a small helper of PyTorch's whether there is CUDA, and it is the helper that is watched.
"""

from __future__ import annotations

import os
import sys
from types import FrameType, ModuleType

from torchpulse._guest import notes, patch, user_code
from torchpulse._recorder.watchers.watcher import Watcher

_HELPERS = (
    ("torch.cuda.amp.common", "amp_definitely_not_available"),
    ("torch.cuda.amp.grad_scaler", "amp_definitely_not_available"),  # before 2.3
    ("torch.cuda.memory", "is_initialized"),
)
_CALLS = {
    "torch.cuda.amp.autocast_mode": "torch.cuda.amp.autocast",
    "torch.cuda.amp.grad_scaler": "torch.cuda.amp.GradScaler",
    "torch.amp.autocast_mode": 'torch.autocast("cuda")',
    "torch.amp.grad_scaler": 'torch.amp.GradScaler("cuda")',
    "torch.cuda.memory": "torch.cuda.{function}",
}
DEPRECATION_WRAPPERS = ("typing_extensions", "warnings", "_py_warnings")
_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA, AMD, WSL
_MOST_NOTES = 64


class CudaCalls(Watcher):
    def __init__(self, torch: ModuleType) -> None:
        super().__init__(torch)
        self._seen: set[tuple[str, int]] = set()

    def attach(self) -> None:
        if self._may_have_cuda():
            return
        for module_name, name in _HELPERS:
            module = sys.modules.get(module_name)
            if module and name in vars(module):
                patch.while_recording.around(module, name, self._before_helper)

    def _may_have_cuda(self) -> bool:
        # torch.cuda.is_available() would start the driver, after which a forked child cannot use it.
        if not self.torch.backends.cuda.is_built() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            return False
        return any(map(os.path.exists, _GPU_DEVICE_FILES))

    def _before_helper(self, args: object, kwargs: object) -> None:
        self.guarded(self._note_caller, sys._getframe(2))  # past the wrapper

    def _note_caller(self, frame: FrameType | None) -> None:
        call = None
        while frame is not None:
            module = frame.f_globals.get("__name__")
            if module == "torch.amp.autocast_mode" and frame.f_locals.get("device_type") != "cuda":
                return  # older releases ask for every device
            if module in _CALLS:
                call = _CALLS[module].format(function=frame.f_code.co_name)
            elif module not in DEPRECATION_WRAPPERS:
                break
            frame = frame.f_back
        if call is None or frame is None or len(self._seen) >= _MOST_NOTES:
            return
        place = (frame.f_code.co_filename, frame.f_lineno)
        # A library's own calls are not for the user to mend.
        if place not in self._seen and user_code.is_user_file(place[0]):
            self._seen.add(place)
            notes.CudaOnlyCall(call=call).send(frame)

"""Has the probe time the waits for a GPU that the script's source does not show (src/probe/implicit_waits.h)."""

from __future__ import annotations

from torchpulse import _probe
from torchpulse._recorder.watchers.watcher import Watcher

# A tensor's own `nonzero` is among the probe's reads.
_FUNCTIONS = ("nonzero", "argwhere", "masked_select", "_unique2", "unique_dim", "unique_consecutive", "bincount")
_METHODS = ("argwhere", "masked_select", "bincount")


class ImplicitWaits(Watcher):
    def attach(self) -> None:
        if not (self.torch.version.cuda or self.torch.backends.mps.is_built()):
            return
        functions, tensor = self.torch._C._VariableFunctions, self.torch.empty(0, device="cpu")
        for owner, names in ((functions, _FUNCTIONS), (super(self.torch.Tensor, tensor), _METHODS)):
            for name in names:
                if hasattr(owner, name):
                    _probe.intercept(getattr(owner, name), "implicit", "nonzero")
        _probe.intercept(functions.where, "where", "nonzero")
        _probe.watch_indexing(True)

    def detach(self) -> None:
        _probe.watch_indexing(False)

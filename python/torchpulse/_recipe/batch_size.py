"""Sets the batch size of the script's DataLoaders."""

from typing import Any

from torch.utils.data import DataLoader

from torchpulse._guest import patch
from torchpulse._recipe import status

SETTINGS = {"batch_size": "the script made no DataLoader with the batch size that it replaces"}


def configure(settings: dict[str, Any]) -> None:
    size, replaces = settings["batch_size"], settings.get("batch_replaces")

    def init(original: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        given = args[1] if len(args) > 1 else kwargs.get("batch_size")
        batch_sampler = args[4] if len(args) > 4 else kwargs.get("batch_sampler")
        if given is not None and replaces in (None, given) and batch_sampler is None:
            if len(args) > 1:
                args = (args[0], size, *args[2:])
            else:
                kwargs["batch_size"] = size
            status.used("batch_size")
        original(loader, *args, **kwargs)

    patch.permanent.wrap(DataLoader, "__init__", init)

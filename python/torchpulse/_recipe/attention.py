"""Which kernel scaled_dot_product_attention tries first. The others stay, for the calls that it does not take."""

import contextlib
from collections.abc import Iterator

import torch

from torchpulse._recipe import status

_BACK_ENDS = {"cudnn": "CUDNN_ATTENTION", "flash": "FLASH_ATTENTION", "efficient": "EFFICIENT_ATTENTION"}


def can_choose() -> bool:
    return hasattr(torch._C, "_set_sdp_priority_order")


@contextlib.contextmanager
def preferring(name: str) -> Iterator[None]:
    first = int(getattr(torch._C._SDPBackend, _BACK_ENDS[name]))
    own = list(map(int, torch._C._get_sdp_priority_order()))
    ours = [first, *(other for other in own if other != first)]
    torch._C._set_sdp_priority_order(ours)
    status.used("attention")
    try:
        yield
    finally:
        # PyTorch sets its own order for the card at the first call.
        if list(map(int, torch._C._get_sdp_priority_order())) == ours:
            torch._C._set_sdp_priority_order(own)

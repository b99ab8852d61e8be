"""Keeps rehearsals and captures from costing more than they save."""

import contextlib
import time
from collections.abc import Iterator

from torchpulse._recipe import status

_FREE_S = 5.0
_SHARE_OF_THE_RUN = 0.02


class Unfit(Exception):
    """Why something cannot be replayed, as the end of a sentence about it."""


class Spent:
    count = 0  # a trial's warm-up lasts while this grows
    seconds = 0.0
    since = time.monotonic()


def can_prepare() -> bool:
    return Spent.seconds < _FREE_S + _SHARE_OF_THE_RUN * (time.monotonic() - Spent.since)


@contextlib.contextmanager
def preparing() -> Iterator[None]:
    began = time.monotonic()
    try:
        yield
    finally:
        # A process's first call also loads libraries, which it would have done anyway.
        Spent.seconds += time.monotonic() - began if Spent.count else 0
        Spent.count += 1


def decline(name: str, reason: object) -> None:
    status.declined(["cuda_graphs"], f"{name} {reason}")

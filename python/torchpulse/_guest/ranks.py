"""This process's place among those that train together."""

from typing import Any

from torchpulse._guest.variables import whole_number


def announced() -> tuple[int, int]:
    """The rank and the number of ranks that a launcher has given it."""
    return whole_number("RANK", 0), whole_number("WORLD_SIZE", 1)


def joined(torch: Any) -> tuple[int, int] | None:
    """The same in its process group, once it has one."""
    group = torch.distributed
    return (group.get_rank(), group.get_world_size()) if group.is_available() and group.is_initialized() else None


def group_size(torch: Any) -> int:
    return (joined(torch) or (0, 1))[1]

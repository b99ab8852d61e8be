"""Variables of the environment, which may hold anything."""

import os


def whole_number(variable: str, default: int) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() and len(value) < 8 else default

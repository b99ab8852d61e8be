"""The settings that hold at present. A real run has one set; a trial of `tune` may change some between two steps."""

from typing import Any

# Replaced and never changed, so that one comparison tells whether it is still the same.
now: dict[str, Any] = {}

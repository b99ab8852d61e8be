"""What the public calls need to know. It imports nothing, so that `import torchpulse` stays quick."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The probe, while this process records.
probe: Any = None


def is_compiling() -> bool:
    """Replaced by PyTorch's own check, which torch.compile folds to a constant. What it guards stays out of the graph.

    Ask it before anything else: PyTorch 2.1 cannot trace the comparison of a module with None.
    """
    return False

"""A run with the recipe's graphs has no kernel tracing: a process has crashed after CUPTI was detached from one."""

from torchpulse._devices.kernel_windows import KernelWindows


def end_kernel_tracing() -> None:
    """Before a capture, which closes the window that may be open."""
    KernelWindows.yielded = True

"""Runs a command on a simulated Mac: PyTorch has an `mps` device, and torchpulse has Apple's sensors.

Each option has a variable too: --half-speedup is SIMULATED_MAC_HALF_SPEEDUP. See docs/dev/simulated-mac.md.
"""

import argparse
import math
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from simulated_mac import build
from simulated_mac.machine import Machine

# A trial of `tune` may write here, and nowhere else that another process sees.
_SHARED = Path("/dev/shm")
_PREFIX = "torchpulse-simulated-mac-"


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*) ?(?:([KMG])i?)?B?", text, re.I)
    if not match or float(match[1]) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is no size; write one like 8GiB or 512MiB")
    return int(float(match[1]) * 1024 ** " KMG".index((match[2] or " ").upper()))


def _at_least(least: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= float(text) < math.inf:
            raise argparse.ArgumentTypeError(f"'{text}' must be a number of at least {least}")
        return float(text)

    return number


# Name: type, default, help.
SETTINGS: dict[str, tuple[Callable[[str], object], str, str]] = {
    "memory": (_size, "8GiB", "the Mac's memory, of which Metal recommends three quarters"),
    "gflops": (_at_least(0.001), "20", "the GPU's speed in float32 products"),
    "half_speedup": (_at_least(0.001), "1", "how many times faster 16-bit products are"),
    "bandwidth": (_at_least(0.001), "4", "the GPU's memory bandwidth, in GB/s"),
    "latency_us": (_at_least(0), "100", "from a commit to its start on an idle GPU"),
    "cpu_slowdown": (_at_least(1), "50", "how many times slower than here PyTorch computes on the CPU"),
    "compile_ms": (_at_least(0), "5", "the host's time for each new shape of a product"),
    "commit_every": (_at_least(0), "16", "kernels that fill a command buffer; 0 is the rule up to PyTorch 2.15"),
    "book_at_end": (_at_least(0), "0", "1: the driver books a process's GPU time when a command buffer ends"),
    "missing": (str, "", "further operators without a kernel, as in cumsum,_ctc_loss"),
}


def environment(state: Path, base: Mapping[str, str], **settings: object) -> dict[str, str]:
    """`base`, with all that puts a process on the Mac in the folder `state`."""
    if sys.platform != "linux":
        raise build.Failure("it runs only on Linux. On a Mac, run the command itself.")
    result = {**base, "SIMULATED_MAC_DEVICE": str(build.device()), "TORCHPULSE_APPLE_ROOT": str(build.sensors())}
    for name, (parse, default, _) in SETTINGS.items():
        variable = f"SIMULATED_MAC_{name.upper()}"
        result[variable] = str(parse(str(settings.pop(name, base.get(variable, default)))))
    if settings:
        raise TypeError(f"unknown settings: {', '.join(settings)}")
    Machine(state).create()
    result["SIMULATED_MAC_STATE"] = str(state)
    site = str(build.HERE / "site")
    others = [entry for entry in base.get("PYTHONPATH", "").split(os.pathsep) if entry not in ("", site)]
    result["PYTHONPATH"] = os.pathsep.join([site, *others])
    result["TORCHPULSE_PYTHON"] = sys.executable
    result.setdefault("EXAMPLE_SIZE", "small")  # a real Mac's size takes a CPU many minutes
    return result


def new_state() -> Path:
    """It lasts as long as this process: a later call removes it."""
    for folder in _SHARED.glob(f"{_PREFIX}*"):
        if not Path("/proc", folder.name.removeprefix(_PREFIX).split("-")[0]).exists():
            shutil.rmtree(folder, ignore_errors=True)
    return Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{os.getpid()}-", dir=_SHARED))


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/simulated-mac", description=__doc__, allow_abbrev=False)
    for name, (parse, default, text) in SETTINGS.items():
        value = os.environ.get(f"SIMULATED_MAC_{name.upper()}", default)
        option = "--" + name.replace("_", "-")
        parser.add_argument(option, type=parse, default=value, metavar="X", help=f"{text} ({default or 'none'})")
    state = os.environ.get("SIMULATED_MAC_STATE")
    parser.add_argument("--state", default=state, metavar="FOLDER", help="commands with the same one share a Mac")
    parser.add_argument("--prepare", action="store_true", help="only set up; print the folder of compile_commands.json")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND...")
    options = parser.parse_args()
    options.command = options.command[options.command[:1] == ["--"] :]
    if not options.command and not options.prepare:
        parser.error("name a command, as in: scripts/simulated-mac torchpulse run examples/polyfit.py")
    return options


def main() -> int:
    options = _parse()
    try:
        state = Path(options.state).resolve() if options.state else new_state()
        variables = environment(state, os.environ, **{name: getattr(options, name) for name in SETTINGS})
    except (build.Failure, OSError) as error:
        print(f"simulated-mac: CANNOT SET UP THE SIMULATED MAC: {error}", file=sys.stderr)
        return 125
    if options.prepare:
        print(build.describe_device())
        return 0
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(options.command[0], options.command, variables)
    except OSError as error:
        print(f"simulated-mac: cannot run {options.command[0]}: {error.strerror}", file=sys.stderr)
        return 127

"""What torchpulse costs, beside a bare run, torch.profiler and TraceML. Linux only.

    python benchmarks/overhead.py [ROW ...] [--traceml ENVIRONMENT] [--quick]

TraceML needs an environment of its own that sees the same PyTorch:

    python -m venv /tmp/traceml && /tmp/traceml/bin/pip install traceml-ai
    python -m site | grep -o "/[^']*-packages" > $(echo /tmp/traceml/lib/*/site-packages)/torch.pth

The exit status is 1 if a target is missed. docs/performance.md explains the method.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from conftest import PYTHON  # noqa: E402
from overhead_parts import recorder, steps, whole_runs  # noqa: E402
from overhead_parts.monitors import MONITORS, Bench  # noqa: E402

LAUNCH_BOUND = ["small_batch.py", "--launch-bound"]
ROWS = {
    "step": steps.tiny_step,
    "small-batch": steps.small_batch,
    "start": whole_runs.start_and_exit,
    "recorder": recorder.at_fifty_steps,
    "million": recorder.million_steps,
    "gpu-hooks-healthy": lambda bench: steps.hooks_on_gpu(bench, ["healthy.py"], 0.005, 24, (2, 8)),
    "gpu-hooks-images": lambda bench: steps.hooks_on_gpu(bench, ["images.py", "--fixed"], 0.005, 60, (3, 12)),
    "gpu-hooks-small-batch": lambda bench: steps.hooks_on_gpu(bench, LAUNCH_BOUND, 0.015, 30, steps.SHORT_STEPS),
    "gpu-healthy": lambda bench: whole_runs.on_gpu(bench, ["healthy.py"], 0.005),
    "gpu-images": lambda bench: whole_runs.on_gpu(bench, ["images.py", "--fixed", "--steps", "400"], 0.005),
    "gpu-small-batch": lambda bench: whole_runs.on_gpu(bench, LAUNCH_BOUND, 0.015),
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)}, or a prefix (default: all)")
    parser.add_argument("--traceml", type=Path, default=os.environ.get("TRACEML_ENVIRONMENT"), metavar="ENVIRONMENT")
    parser.add_argument("--no-peers", action="store_true", help="leave out torch.profiler and TraceML")
    parser.add_argument("--repeats", type=int, default=5, help="whole runs of torchpulse and of the bare script")
    parser.add_argument("--quick", action="store_true", help="only see that it works; the figures mean little")
    arguments = parser.parse_args()
    for word in arguments.rows:
        if not any(row.startswith(word) for row in ROWS):
            parser.error(f"no row begins with {word}")
    arguments.rows = [row for row in ROWS if row.startswith(tuple(arguments.rows) or "")]
    return arguments


def has_gpu():
    return (
        subprocess.run([PYTHON, "-c", "import torch; raise SystemExit(not torch.cuda.is_available())"]).returncode == 0
    )


def main():
    arguments = parse_arguments()
    rows, monitors = arguments.rows, MONITORS[:2] if arguments.no_peers else MONITORS[:]
    if "TraceML" in monitors and not (arguments.traceml and (arguments.traceml / "bin/traceml").exists()):
        print("TraceML is skipped: name its environment with --traceml (see --help).")
        monitors.remove("TraceML")
    if any(row.startswith("gpu") for row in rows) and not has_gpu():
        print("The GPU rows are skipped: there is no NVIDIA GPU.")
        rows = [row for row in rows if not row.startswith("gpu")]
    with tempfile.TemporaryDirectory() as folder:
        repeats = 1 if arguments.quick else arguments.repeats
        bench = Bench(Path(folder), monitors, arguments.traceml, repeats, arguments.quick)
        for row in rows:
            ROWS[row](bench)
    return 1 if bench.missed else 0


if __name__ == "__main__":
    sys.exit(main())

"""What tune gains on the reference workloads, by each script's own stopwatch, beside the remedy applied by hand.

python benchmarks/tune_gain.py [--budget SECONDS] [--repeats N] [--out DIR] [WORKLOAD ...]
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXECUTABLE = os.environ.get("TORCHPULSE_EXECUTABLE") or shutil.which("torchpulse") or str(ROOT / "build/bin/torchpulse")
WORKLOADS = ("full_precision", "images", "polyfit", "small_batch", "healthy")


def last_json(*words):
    output = subprocess.run([EXECUTABLE, *map(str, words)], capture_output=True, text=True)
    if output.returncode != 0:
        raise RuntimeError(output.stderr)
    return json.loads(output.stdout if words[0] == "tune" else output.stdout.splitlines()[-1])


def measure(name, folder, budget_s=120, repeats=3):
    """The result of tune, and the median samples a second of the script as it is, with --fixed, and with the recipe."""
    script = ROOT / "examples" / f"{name}.py"
    result = last_json("tune", "--json", "--budget", budget_s, "--out", folder, script)
    ways = {"plain": [script], "fixed": [script, "--fixed"], "tuned": ["--recipe", result["recipe"], script]}
    rates = {way: [] for way in ways}
    for _ in range(repeats):
        for way, words in ways.items():
            with tempfile.TemporaryDirectory() as run:
                rates[way].append(last_json("run", "--out", Path(run, "run"), *words)["samples_per_s"])
    return result, {way: statistics.median(values) for way, values in rates.items()}


def line(name, result, rates):
    got = rates["tuned"] / rates["plain"]
    return (
        f"{name:<15}{result['speedup']:>8.2f}x{got:>7.2f}x{result['speedup'] / got - 1:>+7.0%}"
        f"{rates['fixed'] / rates['plain']:>8.2f}x{rates['tuned'] / rates['fixed']:>10.2f}x"
        f"{result['elapsed_s']:>7.0f} s  {json.dumps(result['settings'])}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--budget", type=float, default=120)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", help="keep the results of tune here")
    options = parser.parse_args()
    print(
        f"{'Workload':<15}{'Reported':>9}{'Got':>8}{'Error':>7}{'--fixed':>9}{'Of --fixed':>11}{'Search':>9}  Settings"
    )
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.workloads:
            result, rates = measure(name, Path(options.out or temporary, name), options.budget, options.repeats)
            print(line(name, result, rates), flush=True)


if __name__ == "__main__":
    main()

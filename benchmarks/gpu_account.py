"""On an NVIDIA GPU: the accounts of the GPU's time and of memory, beside PyTorch's profiler, counter and snapshot.

python benchmarks/gpu_account.py [--out DIR] [KIND...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from queued_runs import Job, run_queued

PARTS = Path(__file__).resolve().with_name("gpu_account_parts")
KINDS = ["cnn", "transformer", "trainer", "compiled", "lora", "resnet50"]
WITH_MEMORY = ["cnn", "transformer", "lora"]
MEMORY_PARTS = ["weights", "gradients", "optimizer", "activations", "other"]


def time_line(report, truth, flops):
    gpu = report["gpu"]
    ours = {f"{os.path.basename(it['location']['file'])}:{it['location']['line']}": it["share"] for it in gpu["lines"]}
    top = {*list(ours)[:5], *list(truth["lines"])[:5]}
    worst = max(top, key=lambda line: abs(ours.get(line, 0) - truth["lines"].get(line, 0)))
    words = [
        f"step {report['steps']['mean_ms']:.2f}/{truth['step_ms']:.2f} ms",
        f"busy {gpu['busy']:.3f}/{truth['busy']:.3f}",
        f"worst of the top lines {worst} {ours.get(worst, 0):.3f}/{truth['lines'].get(worst, 0):.3f}",
        f"FLOP/s {(gpu['flops_per_s'] or 0) / (flops / truth['step_ms'] * 1000):.3f}" if flops else "",
        f"peak share {gpu['peak_share'] or 0:.2f}",
        *(f"{finding['id']} ({finding['severity']})" for finding in report["findings"]),
        *report["missing"],
    ]
    return " | ".join(filter(None, words))


def memory_line(report, truth):
    ours = {part: report["memory"]["at_peak"][f"{part}_bytes"] for part in MEMORY_PARTS}
    words = [f"{part} {ours[part] / 2**20:.0f}/{truth['memory'].get(part, 0) / 2**20:.0f}" for part in MEMORY_PARTS]
    return f"sum {sum(ours.values()) / truth['peak_bytes']:.3f} | MiB: " + ", ".join(words)


def try_batches(reports):
    """They are not timed, so they run side by side."""
    tried = {}
    for kind, report in reports.items():
        for factor in (1, 1.25):
            batch = int(report["memory"]["largest_batch"] * factor + 0.99)
            words = [sys.executable, "workloads.py", kind, str(batch), "6"]
            tried[kind, batch] = subprocess.Popen(words, cwd=PARTS, stderr=subprocess.PIPE, text=True)
    for (kind, batch), process in tried.items():
        error = process.communicate()[1]
        outcome = "runs" if process.returncode == 0 else "runs out" if "out of memory" in error else error[-300:]
        print(f"{kind}: batch {batch} {outcome}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(tempfile.mkdtemp()))
    parser.add_argument("kinds", nargs="*", default=KINDS)
    args = parser.parse_args()
    runs = {
        kind: Job(["torchpulse", "run", "--out", str(args.out.resolve() / kind), "workloads.py", kind])
        for kind in args.kinds
    }
    truths = {kind: Job([sys.executable, "truth.py", kind]) for kind in args.kinds}
    run_queued([*runs.values(), *truths.values()], PARTS)

    print("Each pair is torchpulse's figure and PyTorch's; a single figure is their ratio.")
    reports = {}
    for kind in args.kinds:
        report = json.loads(subprocess.check_output(["torchpulse", "report", args.out / kind, "--json"]))
        truth = truths[kind].last_json()
        (args.out / f"{kind}.json").write_text(json.dumps(truth))
        same_model = truths.get("transformer") if kind == "compiled" else truths[kind]
        print(f"{kind}: {time_line(report, truth, same_model and same_model.last_json()['flops'])}")
        if kind in WITH_MEMORY:
            print(f"{kind}: {memory_line(report, truth)}")
            reports[kind] = report
    try_batches(reports)


if __name__ == "__main__":
    main()

"""How often tune recommends a recipe for a script that no setting can speed up, beside processes that come and go.

python benchmarks/tune_noise.py [--searches N] [--budget SECONDS]
"""

import argparse
import multiprocessing
import os
import random
import tempfile
import time
from pathlib import Path

from tune_gain import last_json

# Nearly all of a step is Python's own work.
SCRIPT = """
import torch

model = torch.nn.Linear(16, 16)
for _ in range(100_000):
    sum(number * number for number in range(100_000))
    model.zero_grad()
    (model(torch.randn(8, 16)) - 1).square().mean().backward()
    model.bias.data -= 0.001 * model.bias.grad
"""


def disturb():
    while True:
        until = time.monotonic() + random.expovariate(2)
        while time.monotonic() < until:
            pass
        time.sleep(random.expovariate(1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=20)
    parser.add_argument("--budget", type=float, default=45)
    options = parser.parse_args()
    for _ in range(os.cpu_count()):
        multiprocessing.Process(target=disturb, daemon=True).start()
    recipes = 0
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(SCRIPT)
        for _ in range(options.searches):
            words = ["--budget", options.budget, "--out", Path(folder, "tuned"), Path(folder, "train.py")]
            result = last_json("tune", "--json", *words)
            recipes += bool(result["settings"])
            print(f"{len(result['trials']) - 1} tried in {result['elapsed_s']:.0f} s: {result['summary']}", flush=True)
    print(f"{recipes} recipes in {options.searches} searches")


if __name__ == "__main__":
    main()

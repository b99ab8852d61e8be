"""What a monitor adds to one step.

A shared machine's speed drifts by far more than a microsecond a step, and two equal processes differ by a percent,
by where their memory happens to lie. So one process runs short windows of steps with torchpulse's hooks and without
them, in random order, and neighbouring windows are compared. A bare process, where the switch does nothing, shows the
method's own error. The peers cannot be switched off and cost far more, so they are compared with that bare process.

On a CPU the processes take turns on one core, and the clock is the CPU time of all of a process's threads.
"""

import contextlib
import random
import statistics
import subprocess

from conftest import EXAMPLES

from .monitors import HERE, heading, line

MAX_ADDED_US, MAX_SHARE_OF_TRACEML = 5, 0.1
# Untimed and timed steps. After a switch, or another process's turn, the hooks cost more for about a hundred short
# steps. They walk the stack in every 61st, so a window holds whole periods of that, or a median would misweigh it.
SHORT_STEPS = (120, 4 * 61)


class Player:
    def __init__(self, bench, stack, label, workload):
        self.label = label
        words = stack.enter_context(bench.command(label, "turns", workload))
        self.log = stack.enter_context(open(bench.new_folder(), "w+"))
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.log}
        self.process = subprocess.Popen(words, cwd=bench.folder, env=bench.environment(), text=True, **streams)
        stack.enter_context(self.process)

    def answer(self):
        text = self.process.stdout.readline()
        if not text:
            self.log.seek(0)
            raise RuntimeError(f"{self.label} failed:\n{self.log.read()[-2000:]}")
        return text

    def play(self, hooks, window):
        print(hooks, *window, file=self.process.stdin, flush=True)
        return float(self.answer())


def play_rounds(players, rounds, window):
    """For each player, pairs of the microseconds of a step: monitored, and not."""
    pairs = {player.label: [] for player in players}
    dice = random.Random(1)
    for number in range(rounds):
        for player in players:
            if player.label in ("bare", "torchpulse"):
                times = {hooks: player.play(hooks, window) for hooks in dice.sample(["on", "off"], 2)}
                pairs[player.label].append((times["on"], times["off"]))
            elif number % 8 == 0:
                pairs[player.label].append((player.play("on", window), pairs["bare"][-1][1]))
    return pairs


def median_with_interval(values):
    """The median, and its 95% interval from the order of the values."""
    values, reach = sorted(values), round(0.98 * len(values) ** 0.5)
    middle = len(values) // 2
    return statistics.median(values), values[max(middle - reach, 0)], values[min(middle + reach, len(values) - 1)]


def added_per_step(bench, title, workload, monitors, rounds, window):
    """Prints the table. Returns the microseconds that each monitor adds, and those of a step without it."""
    with contextlib.ExitStack() as stack:
        players = [Player(bench, stack, label, workload) for label in monitors]
        for player in players:
            player.answer()
            player.play("on", (20, 1))
        pairs = play_rounds(players, min(rounds, 16) if bench.quick else rounds, window)
    step_us = statistics.median(off for _, off in pairs["torchpulse"])
    heading(f"{title}: {step_us:.1f} µs", "µs added (95% interval)", "of the step")
    added = {}
    for label, times in pairs.items():
        added[label], low, high = median_with_interval([on - off for on, off in times])
        line(label, f"{added[label]:+.1f} ({low:+.1f} to {high:+.1f})", f"{added[label] / step_us:+.2%}")
    return added, step_us


def on_cpu(script):
    return [script, "--device", "cpu", "--steps", "1000000000"]


def tiny_step(bench):
    title = "A step of an MLP with SGD and a DataLoader"
    added, _ = added_per_step(bench, title, on_cpu(HERE / "tiny_step.py"), bench.monitors, 600, SHORT_STEPS)
    bench.judge(f"at most {MAX_ADDED_US} µs", added["torchpulse"] <= MAX_ADDED_US)
    if "TraceML" in added:
        bench.judge("at most a tenth of TraceML's", added["torchpulse"] <= MAX_SHARE_OF_TRACEML * added["TraceML"])


def small_batch(bench):
    title = "A step of small_batch.py on the CPU"
    added_per_step(bench, title, on_cpu(EXAMPLES / "small_batch.py"), bench.monitors, 100, SHORT_STEPS)


def hooks_on_gpu(bench, words, most, rounds, window):
    workload = [EXAMPLES / words[0], *words[1:], "--steps", str(2 * rounds * sum(window) + 100)]
    added, step_us = added_per_step(
        bench, f"A step of {' '.join(words)} on the GPU", workload, ["torchpulse"], rounds, window
    )
    bench.judge(f"at most {most:.1%}", added["torchpulse"] <= most * step_us)

"""Switches between two sets of settings in windows of steps, as src/tune/bout.cpp orders, and reports their times."""

import json
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from torchpulse import _recipe
from torchpulse._recipe import status
from torchpulse._recipe.graphs.upkeep import Spent
from torchpulse._trial.agreement import Agreement
from torchpulse._trial.stopwatch import Stopwatch

_MOST_SETTLING_STEPS = 16


class Duels:
    """`steps` is to be advanced at the end of each step. It ends when there are no more orders."""

    def __init__(self, torch: Any, plan: dict[str, Any], latest_loss: Callable[[], float | None]) -> None:
        self._folder = plan["duels"]
        self._latest_loss = latest_loss
        self._watch = Stopwatch(torch)
        self._agreement = Agreement()
        self._report: dict[str, Any] | None = None
        self.steps = self._run(plan["warmup_steps"])

    def _run(self, warmup_steps: int) -> Iterator[bool]:
        yield from self._settle(warmup_steps)
        number = 0
        while order := self._order(number):
            yield from self._duel(order)
            self.send(is_cut=False)
            number += 1

    def _order(self, number: int) -> Any:
        while True:
            try:
                with open(f"{self._folder}/order-{number}.json") as file:
                    return json.load(file)
            except (FileNotFoundError, ValueError):
                time.sleep(0.003)

    def send(self, is_cut: bool) -> None:
        """Also as the script ends, with the pairs so far."""
        report, self._report = self._report, None
        if report is not None:
            with open(f"{self._folder}/duels.jsonl", "a") as file:
                file.write(json.dumps(report | {"is_cut": is_cut}) + "\n")

    def _settle(self, steps: int) -> Iterator[bool]:
        """So many steps, and more until one has passed in which no graph was prepared."""
        for step in range(steps + _MOST_SETTLING_STEPS):
            prepared = Spent.count
            yield True
            if step + 1 >= steps and Spent.count == prepared:
                return

    def _duel(self, order: dict[str, Any]) -> Iterator[bool]:
        sides, steps = {name: order[name] for name in ("best", "candidate")}, order["steps"]
        change = {name: value for name, value in sides["candidate"].items() if sides["best"].get(name) != value}
        report: dict[str, Any] = {"best": [], "candidate": [], "finite": True, "agreement": [], "left_out": {}}
        self._report = report
        if order["is_new"]:
            was_finite = self._is_finite()
            _recipe.watch(change)
            _recipe.switch(sides["candidate"])
            self._agreement.collect(order["compares"])
            yield from self._settle(order["settling_steps"])
            report["finite"] = self._is_finite() or not was_finite
            report["left_out"] = status.left_out(change)
            report["agreement"] = self._agreement.measure()
            if not report["finite"] or len(report["left_out"]) == len(change):
                return
        # Each goes first in turn, so that a machine that is getting slower favours neither.
        for pair in range(order["pairs"]):
            times = {}
            for side in ("candidate", "best")[:: -1 if pair % 2 else 1]:
                if _recipe.choice.now is not sides[side] or pair == 0:
                    _recipe.switch(sides[side])
                    yield from self._settle(1)
                self._watch.start()
                yield from [True] * steps
                times[side] = self._watch.stop() / steps
            for side, seconds in times.items():
                report[side].append(seconds)

    def _is_finite(self) -> bool:
        return math.isfinite(self._latest_loss() or 0.0)

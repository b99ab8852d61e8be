"""Loops of many shapes. Each is recorded, and every total that is claimed on the way is printed beside the truth."""

import argparse
import itertools
import json
import math
import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset
from tqdm import tqdm, trange

import torchpulse
from torchpulse._guest import notes

model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
args = argparse.Namespace(steps=30, epochs=3, dry_run=False, max_steps=None)
calls = []  # of the script's code by anything but the loops themselves
taken = 0
CASES = {}


def case(expected):
    """`expected` is the last claim: "exact", "at most" or "nothing"."""
    return lambda loop: CASES.setdefault(loop.__name__, (loop, expected))


def train(batch=None):
    global taken
    model(torch.ones(2)).sum().backward()
    taken += 1
    optimizer.step()
    time.sleep(0.004)


def by_torchpulse():
    return "/torchpulse/" in sys._getframe(2).f_code.co_filename


class Rows(Dataset):
    def __init__(self, count):
        self.rows = torch.ones(count, 2)

    def __len__(self):
        """A docstring does not hide it."""
        return self.rows.size(0)

    def __getitem__(self, index):
        return self.rows[index]


class Opaque(Rows):
    def __len__(self):
        if by_torchpulse():
            calls.append("__len__")
        return len(self.rows)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(torch.ones(22, 2))


class Watched:
    def __getattribute__(self, name):
        if by_torchpulse():
            calls.append(name)
        return object.__getattribute__(self, name)

    @property
    def steps(self):
        if by_torchpulse():
            calls.append("property")
        return 30


@case("exact")
def a_range():
    for step in range(10, 10 + 2 * args.steps, 2):
        train(step)


@case("exact")
def a_range_whose_variable_is_used_again():
    for _ in range(args.steps):
        _ = train()


@case("exact")
def epochs_in_two_functions():
    def epoch(loader):
        for batch in loader:
            train(batch)
            if args.dry_run:
                break

    loader = DataLoader(Rows(45), 4, shuffle=True)
    for _epoch in range(1, args.epochs + 1):
        epoch(loader)
        model.eval()
        with torch.no_grad():
            for batch in DataLoader(Rows(12), 2):
                model(batch)
        model.train()


@case("exact")
def a_loader_made_in_the_line():
    for batch in DataLoader(Rows(61), 2, drop_last=True):
        train(batch)


@case("exact")
def epochs_whose_length_is_counted():
    loader = DataLoader(Opaque(22), 2)
    for _epoch in range(3):
        for batch in loader:
            train(batch)


@case("exact")
def a_stream():
    for _epoch in trange(3, disable=True):
        for batch in DataLoader(Stream(), 2):
            train(batch)


@case("exact")
def accumulation():
    loader = DataLoader(Rows(48), 1)
    for _epoch in range(2):
        for number, batch in enumerate(loader, 1):
            if number % 4 == 0:
                train(batch)


@case("exact")
def accumulation_with_a_rest():
    loader = DataLoader(Rows(50), 1)
    for _epoch in range(3):
        for number, batch in enumerate(loader, 1):
            if number % 4 == 0 or number == len(loader):
                train(batch)


@case("exact")
def two_updates_a_turn():
    for _epoch in range(2):
        for batch in DataLoader(Rows(8), 1):
            train(batch)
            train(batch)


@case("exact")
def a_bar_over_a_generator():
    bar = tqdm((number for number in range(30)), total=30, file=sys.stderr)
    for batch in bar:
        train(batch)


@case("exact")
def a_bar_by_hand():
    bar, done = tqdm(total=30, file=sys.stderr), 0
    for _epoch in range(math.ceil(30 / 11)):
        for batch in DataLoader(Stream(), 2):
            train(batch)
            bar.update()
            done += 1
            if done >= 30:
                break


@case("exact")
def a_while():
    step = 5
    while step < 3.5e1:
        train()
        step += 1


@case("exact")
def a_break_at_the_end():
    step = 0
    while True:
        step += 1
        train()
        if step > args.steps:
            break


@case("exact")
def a_limit_in_both_loops():
    loader, step = DataLoader(Rows(11), 1), 0
    for _epoch in range(10**6):
        for batch in loader:
            if args.max_steps is not None and step >= args.max_steps:
                return
            train(batch)
            step += 1
            if step == 30:
                break
        if step == 30:
            break


@case("exact")
def a_slice_of_a_cycle():
    for batch in itertools.islice(itertools.cycle(DataLoader(Rows(7), 1)), args.steps):
        train(batch)


@case("exact")
def folds():
    for _fold in range(2):
        for _step in range(15):
            train()


@case("at most")
def early_stopping():
    patience = 0
    for step in range(100):
        train()
        patience = 0 if step < 2 else patience + 1
        if patience >= 25:
            break


@case("nothing")
def a_limit_that_is_tested_once_an_epoch():
    loader, step = DataLoader(Rows(11), 1), 0
    while step < 25:
        for batch in loader:
            train(batch)
            step += 1


@case("nothing")
def a_sweep_over_settings():
    for size in (1, 2):
        for batch in DataLoader(Rows(20), size):
            train(batch)


@case("nothing")
def turns_that_grow():
    for turn in range(4):
        for _step in range(4 + 3 * turn):
            train()


@case("nothing")
def a_total_behind_a_property():
    settings = Watched()
    for _step in range(settings.steps):
        train()


@case("nothing")
def a_generator_that_is_not_used_up():
    def steps():
        for _step in range(1000):
            yield train()

    list(itertools.islice(steps(), 30))


def main():
    global taken
    claims, send, results = [], notes.Plan.send, {}

    def spy(plan):
        claims.append(None if plan.steps_left is None else (taken + plan.steps_left, plan.at_most))
        send(plan)

    notes.Plan.send = spy
    for name, (loop, expected) in CASES.items():
        if name in sys.argv[1:] or len(sys.argv) == 1:
            taken = 0
            claims.clear()
            with torchpulse.record(name, show=False):
                loop()
            results[name] = {"expected": expected, "steps": taken, "claims": list(claims)}
    print(json.dumps({"cases": results, "calls": calls}))


if __name__ == "__main__":
    main()

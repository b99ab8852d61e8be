"""Generates loaders from seeds, and reads each without a recipe and with one.

Usage: generated_loaders.py FIRST_SEED COUNT [START_METHOD]. Prints, as JSON, what each reading yielded.
A sample is its index, a value that follows from some state, a random number, and the process that made it.
"""

import importlib
import json
import multiprocessing
import os
import random
import sys
import textwrap
from pathlib import Path

from forked import in_a_fork

RECIPES = [
    {"num_workers": 2, "persistent_workers": True},
    {"num_workers": 3, "prefetch_factor": 1},
    {"num_workers": 1, "persistent_workers": True, "prefetch_factor": 4},
]

# As (lines at the top of the module, the expression that reaches the object), with {new} for a new one.
HOLDERS = {
    "attribute": ("DATA.{name} = {new}", "DATA.{name}"),
    "nested": ("DATA.{name} = {{'a': [Box({new})]}}", "DATA.{name}['a'][0].item"),
    "collator": ("COLLATOR.{name} = {new}", "COLLATOR.{name}"),
    "class": ("Data.{name} = {new}", "Data.{name}"),
    "global": ("{name} = {new}", "{name}"),
    "closure": ("get_{name} = (lambda held: lambda: held)({new})", "get_{name}()"),
    "default": ("def get_{name}(held={new}): return held", "get_{name}()"),
    "partial": ("get_{name} = functools.partial(operator.getitem, [{new}], 0)", "get_{name}()"),
    "module": ("{name} = users_module(); {name}.held = {new}", "{name}.held"),
    # Inside a library's code, where no walk goes: only behaviour can show it.
    "library": ("library.{name} = {new}", "library.get('{name}')"),
}

# As (a new one, its value for sample i, a statement that changes that), with {it} for the object.
STATES = {
    "list": ("[0] * 300", "{it}[i]", "{it}[5] += 1"),
    "dict": ("dict.fromkeys(range(40), 0)", "{it}[i]", "{it}[19] += 1"),
    "slots": ("Box(0)", "{it}.item", "{it}.item += 1"),
    "function": ("Box(abs)", "{it}.item(i + 1)", "{it}.item = abs if {it}.item is operator.neg else operator.neg"),
    "array": ("numpy.zeros((40, 3))", "{it}[i, 1]", "{it}[7, 1] += 1"),
    "tensor": ("torch.zeros(40)", "{it}[i]", "{it}.data[11] += 1"),
    "frame": ("pandas.DataFrame({{'y': [0] * 40}})", "{it}.y[i]", "{it}.loc[3, 'y'] += 1"),
    "bytes": ("bytearray(40)", "{it}[i]", "{it}[2] = ({it}[2] + 1) % 256"),
    "ctypes": ("ctypes.c_int()", "{it}.value", "{it}.value += 1"),
    "hash": ("hashlib.md5()", "{it}.digest()[0]", "{it}.update(b'x')"),
    "cycle": ("itertools.cycle(range(4))", "next({it})", "next({it})"),
}
GENERATORS = {
    "numpy": ("numpy.random.default_rng(1)", "{it}.random()"),
    "legacy": ("numpy.random.RandomState(1)", "{it}.random_sample()"),
    "python": ("random.Random(1)", "{it}.random()"),
    "torch": ("torch.Generator()", "torch.rand((), generator={it}, dtype=torch.float64)"),
    "global": ("None", "numpy.random.rand() + random.random()"),
    "fresh": ("None", "numpy.random.default_rng().random()"),
    "libc": ("None", "ctypes.CDLL(None).rand()"),
    "none": ("None", "0"),
}
SAMPLERS = {
    "sequential": "batch_size=4",
    "shuffled": "batch_size=4, shuffle=True",
    "seeded": "batch_size=4, sampler=RandomSampler(DATA, True, 40, torch.Generator())",
    "stream": "batch_size=4, sampler=Stream()",
    "buckets": "batch_sampler=Buckets()",
    "steered": "batch_size=4, sampler=Steered()",
}
# Who changes the state: nobody; the script; reading a sample, always or from some point on.
CHANGES = ["never", "never", "between passes", "between passes", "in a pass", "reading", "late reading"]

MODULE = """
    import ctypes, functools, hashlib, itertools, operator, os, random, types
    import numpy, pandas, torch
    from torch.utils.data import DataLoader, Dataset, RandomSampler
    import library

    class Box:
        __slots__ = ("item",)
        def __init__(self, item): self.item = item

    def users_module():
        module = types.ModuleType("settings")
        module.__file__ = __file__
        return module

    def make(i):
        if {changes_when_read}:
            {change}
        return [i, float({value}), float({draw}), os.getpid()]

    class Data(Dataset):
        def __len__(self): return 40
        def __getitem__(self, i): return {sample}

    class Collator:
        def __call__(self, samples): return {batch}

    class Stream:
        position = itertools.count()
        def __iter__(self): return (index % 40 for index in self.position)

    class Buckets:
        def __init__(self): self.order = random.Random(0)
        def __iter__(self):
            starts = list(range(0, 40, 4))
            while starts:
                start = starts.pop(self.order.randrange(len(starts)))
                yield list(range(start, start + 4))

    class Steered:
        offset = 0
        def __iter__(self): return ((index + Steered.offset) % 40 for index in range(40))

    DATA, COLLATOR = Data(), Collator()
    {state}
    {generator}

    def read():
        torch.manual_seed(0)
        loader = DataLoader(DATA, collate_fn=COLLATOR, num_workers={workers}, {sampler})
        passes = []
        for epoch in range(3):
            passes.append([])
            for step, batch in enumerate(itertools.islice(loader, {steps})):
                passes[-1] += batch
                if (epoch, step) == (1, 2):
                    Steered.offset += 3
                    if {changes_in_a_pass}:
                        {change}
            if {changes_between_passes} and epoch == 1:
                {change}
        return passes
"""


def choose(seed):
    pick = random.Random(seed).choice
    case = {
        "state": pick([*STATES]),
        "state holder": pick([*HOLDERS][:-1]),
        "generator": pick([*GENERATORS]),
        "generator holder": pick([*HOLDERS]),
        "sampler": pick([*SAMPLERS]),
        "change": pick(CHANGES),
        "read by": pick(["dataset", "collator"]),
        "steps": pick([10, 11, 11, 6]),
        "workers": pick([0, 0, 0, 2]),
        "recipe": RECIPES[seed % len(RECIPES)],
    }
    # A script whose own workers are sent a hash object fails by itself.
    if case["state"] == "hash" and multiprocessing.get_start_method() != "fork":
        case["workers"] = 0
    # What a library keeps to itself shows only if it changes every batch.
    if case["state"] in ("slots", "ctypes") and case["change"] in ("between passes", "reading"):
        case["state holder"] = pick([case["state holder"], "library"])
    # Each of the script's own workers has a state of its own then, so no two numbers of workers give the same samples.
    if case["workers"] > 0 and case["change"] == "late reading":
        case["recipe"] = {"persistent_workers": True, "prefetch_factor": 3}
    return case


def source(seed):
    case = choose(seed)
    new_state, value, change = STATES[case["state"]]
    new_generator, draw = GENERATORS[case["generator"]]
    state, reach_state = (
        text.format(name=f"state{seed}", new=new_state.format()) for text in HOLDERS[case["state holder"]]
    )
    generator, reach_generator = (
        text.format(name=f"generator{seed}", new=new_generator) for text in HOLDERS[case["generator holder"]]
    )
    in_dataset = case["read by"] == "dataset"
    return textwrap.dedent(MODULE).format(
        state=state,
        generator=generator,
        value=value.format(it=reach_state),
        change=change.format(it=reach_state),
        draw=draw.format(it=reach_generator),
        sample="make(i)" if in_dataset else "i",
        batch="samples" if in_dataset else "[make(i) for i in samples]",
        changes_when_read={"reading": "True", "late reading": "i == 21"}.get(case["change"], "False"),
        changes_in_a_pass=case["change"] == "in a pass",
        changes_between_passes=case["change"] == "between passes",
        sampler=SAMPLERS[case["sampler"]],
        steps=case["steps"],
        workers=case["workers"],
    )


def read(seed, recipe):
    if recipe:
        importlib.import_module("torchpulse").apply(recipe)
    return {"process": os.getpid(), "passes": importlib.import_module(f"loader{seed}").read()}


def main(first, count, start_method="fork"):
    multiprocessing.set_start_method(start_method)
    Path("site-packages").mkdir(exist_ok=True)
    Path("site-packages/library.py").write_text("def get(name):\n    return globals()[name]\n")
    sys.path += [os.getcwd(), os.path.abspath("site-packages")]
    for name in ("pandas", "torch", "numpy.random", "torchpulse._recipe.loaders"):
        importlib.import_module(name)
    readings = []
    for seed in range(int(first), int(first) + int(count)):
        Path(f"loader{seed}.py").write_text(source(seed))
        recipe = choose(seed)["recipe"]
        print("seed", seed, file=sys.stderr, flush=True)
        plain, tuned = in_a_fork(read, seed, None), in_a_fork(read, seed, recipe)
        readings.append({"seed": seed, "case": choose(seed), "plain": plain, "tuned": tuned})
    print(json.dumps(readings))


if __name__ == "__main__":
    main(*sys.argv[1:])

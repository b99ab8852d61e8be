"""Hugging Face Trainer, Accelerate and Lightning, with no edit."""

import pytest
from training.checks import (
    FOLDER,
    FRAMEWORKS,
    check_progress_and_logs,
    check_slow_loader,
    check_steps,
    facts_in,
    steps_of,
)

# Importing the frameworks costs more than training, so one process trains with each: plainly, and then recorded.
ALL_IN_ONE = """
import importlib
import sys

import torchpulse
from workload import show

for framework in sys.argv[1:]:
    train = importlib.import_module(f"with_{framework}").train
    show(train(["--checkpoints", f"plain-{framework}"]))
    with torchpulse.record(framework):
        show(train(["--checkpoints", f"recorded-{framework}", "--delay", "0.015"]))
"""

# A detector's batch is a list of images, none of which is as long as the batch. A second loader evaluates on them.
DETECTOR = """
import torch
import torchpulse
from torch.utils.data import DataLoader

backbone, head = torch.nn.Conv2d(3, 1, 1).eval(), torch.nn.Conv2d(1, 1, 1)
optimizer = torch.optim.SGD(head.parameters(), 0.1)
images = [(torch.ones(3, 4, 4 + i), {"boxes": torch.ones(i, 4)}) for i in range(10)]

def losses(size):
    for batch, _ in DataLoader(images, size, collate_fn=lambda items: tuple(zip(*items))):
        with torch.no_grad():
            features = [backbone(image) for image in batch]
        yield sum(head(feature).mean() for feature in features)

with torchpulse.record("run"):
    for _ in range(4):
        for loss in losses(5):
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            list(losses(2))
"""


def test_each_framework_is_recorded_exactly(project):
    project.write("all.py", ALL_IN_ONE)
    path = ":".join(filter(None, [str(FOLDER), project.env.get("PYTHONPATH")]))
    facts = facts_in(project.python("all.py", *FRAMEWORKS, env={"PYTHONPATH": path}).stdout)
    for framework, plain, recorded in zip(FRAMEWORKS, facts[::2], facts[1::2], strict=True):
        assert recorded == plain
        check_steps(project, framework, recorded)
        check_slow_loader(project, framework, framework)
        check_progress_and_logs(project, framework, framework)


def test_batches_of_lists_and_an_evaluation_on_the_training_set(project):
    project.python(project.write("train.py", DETECTOR))
    steps = steps_of(project, "run")
    assert [step["samples"] for step in steps[1:]] == [5] * 7
    assert [step["evaluation_ms"] > 0 for step in steps[1:]] == [True, False] * 3 + [True]


@pytest.mark.long
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_framework_under_run(project, framework):
    script = FOLDER / f"with_{framework}.py"
    plain = facts_in(project.python(script, "--checkpoints", "plain").stdout)
    recorded = facts_in(project.torchpulse("run", "--out", "run", script, "--delay", "0.015").stdout)
    assert recorded == plain
    check_steps(project, "run", recorded[0])
    check_slow_loader(project, "run", framework)
    check_progress_and_logs(project, "run", framework)

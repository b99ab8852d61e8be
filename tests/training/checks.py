"""What a recording of each framework's script must show, on any device."""

import csv
import json
import sqlite3
from contextlib import closing
from pathlib import Path

FOLDER = Path(__file__).parent
FRAMEWORKS = ["trainer", "accelerate", "lightning"]
EVALUATION_LOSS = {"trainer": "eval_loss", "lightning": "held_out"}
LOADER_OPTION = {"trainer": "dataloader_num_workers", "accelerate": "num_workers", "lightning": "num_workers"}


def facts_in(output):
    return [json.loads(line.partition("FACTS ")[2]) for line in output.splitlines() if "FACTS " in line]


def steps_of(project, *run):
    project.torchpulse("export", *run, "--to", "csv", "--out", "steps.csv")
    with open(project.folder / "steps.csv") as file:
        return [{key: float(cell) if cell else None for key, cell in row.items()} for row in csv.DictReader(file)]


def notes_of(project, run, kind):
    with closing(sqlite3.connect(project.folder / run / "run.db")) as database:
        notes = [json.loads(text) for (text,) in database.execute("SELECT json FROM documents WHERE kind = 'note'")]
    return [note["fields"] for note in notes if note["kind"] == kind]


def check_steps(project, run, facts):
    """The scripts take 24 steps of 2 batches of 4, evaluate after every fifth, and save after every eighth."""
    report, steps = project.report(run), steps_of(project, run)
    assert report["steps"]["count"] == facts["steps"] == 24
    assert report["steps"]["source"] == "optimizer"
    assert [step["samples"] for step in steps] == [8] * 24
    assert max(abs(step["loss"] - loss) for step, loss in zip(steps, facts["losses"], strict=True)) < 1e-5
    # Trainer evaluates once more at the end.
    assert [number for number, step in enumerate(steps[:-1], 1) if step["evaluation_ms"]] == [5, 10, 15, 20]
    assert [number for number, step in enumerate(steps, 1) if step["checkpoint_ms"]] == [8, 16, 24]
    assert all(step[f"{phase}_ms"] > 0 for step in steps for phase in ("data", "forward", "backward", "optimizer"))
    assert not notes_of(project, run, "hook-failed")
    assert [loader["batch_size"] for loader in notes_of(project, run, "loader") if loader["training"]] == [4]


def check_slow_loader(project, run, framework):
    script = FOLDER / f"with_{framework}.py"
    (finding,) = [finding for finding in project.report(run)["findings"] if finding["id"] == "input-bound"]
    assert Path(finding["location"]["file"]).name == script.name
    assert script.read_text().splitlines()[finding["location"]["line"] - 1].endswith("# trains")
    assert LOADER_OPTION[framework] in finding["advice"]
    assert {note["name"] for note in notes_of(project, run, "framework")} == {framework}


def check_progress_and_logs(project, run, framework):
    report, steps = project.report(run), steps_of(project, run)
    assert (report["progress"]["total_steps"], report["progress"]["at_most"]) == (24, False)
    if name := EVALUATION_LOSS.get(framework):
        assert [number for number, step in enumerate(steps[:-1], 1) if step[f"log/{name}"]] == [5, 10, 15, 20]
        assert report["scalars"][name] > 0 and not {"epoch", "eval_runtime"} & report["scalars"].keys()

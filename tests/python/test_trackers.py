"""The real wandb, offline, and the real mlflow, on a local store, read our figures back."""

import json

import pytest

pytestmark = pytest.mark.long

OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_TRACKING_URI": "sqlite:///mlflow.db",
}

# It trains until the recorder has published figures and our pause between two sendings is over.
TRAINING = """
    import os, time, torch

    def train(log, fewest_s=0.0, poison=1.0):
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        live = os.path.join(os.environ["TORCHPULSE_TRACKER_FOLDER"], "live")
        end, step, left = time.time() + fewest_s, 0, 30
        while left > 0:
            optimizer.zero_grad()
            loss = (model(torch.ones(8, 4)) * poison).square().mean()
            loss.backward()
            optimizer.step()
            log(step)
            time.sleep(0.02)
            step += 1
            if not os.path.exists(live):
                end = time.time() + fewest_s
            left -= time.time() >= end
        return step
"""

READ_WANDB = """
    import glob, json
    from wandb.proto import wandb_internal_pb2

    def records(path):
        # LevelDB's log format, after a header of 7 bytes: blocks of 32 KiB hold pieces, each with 7 bytes before it.
        data, at, whole = open(path, "rb").read(), 7, b""
        while at + 7 <= len(data):
            if -at % 32768 in range(1, 7):
                at += -at % 32768
                continue
            size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
            whole += data[at + 7 : at + 7 + size]
            at += 7 + size
            if kind in (1, 4):
                yield wandb_internal_pb2.Record.FromString(whole)
                whole = b""

    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    runs = {}
    for path in glob.glob("wandb/offline-run-*/*.wandb"):
        run = runs[path.rpartition("run-")[2].removesuffix(".wandb")] = {"rows": [], "summary": {}}
        for record in records(path):
            if record.HasField("history"):
                run["rows"].append({"_step": record.history.step.num, **values(record.history.item)})
            run["summary"].update(values(record.summary.update))
    print(json.dumps(runs))
"""

READ_MLFLOW = """
    import json, mlflow

    client, runs = mlflow.MlflowClient(), {}
    for run in client.search_runs(["0"]):
        history = {key: client.get_metric_history(run.info.run_id, key) for key in run.data.metrics}
        points = {key: [(point.step, point.value) for point in series] for key, series in history.items()}
        runs[run.info.run_name] = {"status": run.info.status, "tags": run.data.tags, "points": points}
    print(json.dumps(runs))
"""


def record(project, tracker, script, reader):
    """What the script printed, and what the tracker then holds."""
    if project.python("-c", f"import importlib.util as u; exit(not u.find_spec('{tracker}'))", status=None).returncode:
        pytest.skip(f"{tracker} is not installed")
    private = {f"WANDB_{kind}_DIR": str(project.folder / kind) for kind in ("CONFIG", "CACHE", "DATA")}
    project.env |= OFFLINE | private
    project.write("training.py", TRAINING)
    project.write("script.py", script)
    project.write("read.py", reader)
    result = project.torchpulse("run", f"--{tracker}", "script.py")
    assert f"torchpulse: --{tracker}" not in result.stderr
    return json.loads(result.stdout.splitlines()[0]), json.loads(project.python("read.py").stdout)


def test_wandb(project):
    script = """
        import wandb
        from training import train

        wandb.init(id="counted")
        counted = train(lambda step: wandb.log({"mine": step}), fewest_s=6)
        assert wandb.run.step == counted
        wandb.finish()
        with wandb.init(id="numbered") as run:
            numbered = train(lambda step: run.log({"mine": step}, step=10 * step, commit=True), fewest_s=6)
        wandb.init(id="unfinished")
        print([counted, numbered, train(lambda step: None, poison=float("nan"))])
    """
    counts, runs = record(project, "wandb", script, READ_WANDB)
    for name, count, stride in (("counted", counts[0], 1), ("numbered", counts[1], 10)):
        rows = runs[name]["rows"]
        assert [(row["_step"], row["mine"]) for row in rows] == [(stride * step, step) for step in range(count)]
        assert any(row.get("torchpulse/step_ms", 0) >= 20 for row in rows)
    assert runs["unfinished"]["rows"] == []
    for name, segment in zip(("counted", "numbered", "unfinished"), project.report()["segments"], strict=True):
        summary = runs[name]["summary"]
        assert summary["torchpulse/summary/steps"] == segment["steps"]["count"]
        assert summary["torchpulse/summary/step_ms"] == pytest.approx(segment["steps"]["median_ms"], rel=0.2)
        assert ("loss-not-finite (critical) at training.py:" in summary["torchpulse/findings"]) == (
            name == "unfinished"
        )


def test_mlflow(project):
    script = """
        import mlflow
        from training import train

        with mlflow.start_run(run_name="fluent"):
            fluent = train(lambda step: mlflow.log_metric("mine", step, step=10 * step), fewest_s=6)
        # As Lightning's logger does.
        client = mlflow.MlflowClient()
        run_id = client.create_run("0", run_name="client").info.run_id
        batch = lambda step: [mlflow.entities.Metric("mine", step, 1, 10 * step)]
        batched = train(lambda step: client.log_batch(run_id=run_id, metrics=batch(step)), fewest_s=6)
        client.set_terminated(run_id)
        assert mlflow.active_run() is None
        mlflow.start_run(run_name="unfinished")
        print([fluent, batched, train(lambda step: None, poison=float("nan"))])
    """
    counts, runs = record(project, "mlflow", script, READ_MLFLOW)
    assert {name: run["status"] for name, run in runs.items()} == dict.fromkeys(
        ["fluent", "client", "unfinished"], "FINISHED"
    )
    for name, count in zip(("fluent", "client"), counts, strict=False):
        points = runs[name]["points"]
        assert sorted(points["mine"]) == [[10 * step, step] for step in range(count)]
        assert all(step % 10 == 0 and step > 0 and value >= 20 for step, value in points["torchpulse/step_ms"])
    for name, count in zip(("fluent", "client", "unfinished"), counts, strict=True):
        assert runs[name]["points"]["torchpulse/summary/steps"] == [[0, count]]
        assert ("loss-not-finite (critical)" in runs[name]["tags"]["torchpulse/findings"]) == (name == "unfinished")


def test_a_tracker_that_refuses_our_figures_does_not_stop_the_script(project):
    project.write(
        "mlflow/__init__.py",
        """
        class MlflowClient:
            def create_run(self): ...
            def log_batch(self, *args, **kwargs): ...
            def log_metric(self, run_id, key, value): ...
            def set_terminated(self, run_id): print("ended")
        """,
    )
    project.write("training.py", TRAINING)
    project.write(
        "script.py",
        """
        import mlflow
        from training import train

        client = mlflow.MlflowClient()
        train(lambda step: client.log_metric("id", "mine", step))
        client.set_terminated("id")
        """,
    )
    result = project.torchpulse("run", "--mlflow", "script.py")
    assert result.stdout == "ended\n" and "--mlflow failed to send: AttributeError" in result.stderr

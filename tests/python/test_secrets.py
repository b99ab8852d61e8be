"""No stored file holds a secret. Every value here is made up, and marked by Q7z."""

import json

import pytest

SCRIPT = """
    import os, sys, torch, torchpulse
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    def connect(password): raise ConnectionError(f"{password}, {sys.argv[2]} and {os.environ['MY_API_KEY']} refused")
    for _ in range(int(os.environ["STEPS"])):
        api_key: str = "a-Q7z"
        loss = model(torch.randn(2, 4)).square().mean()
        headers = {"Authorization": "Bearer b-Q7z"}
        optimizer.zero_grad(); loss.backward(); optimizer.step()
        torchpulse.log(**{"loss/s3://me:fig-Q7z@bucket/a": 1.0, "token_accuracy": 0.5})
    connect(password="pear-Q7z")
"""
COMMAND = ["train.py", "--token", "plum-Q7z", "--config", '{"secret": "c Q7z"}', "https://h.example/d?v=1&sig=Q7z"]


def files_with_secrets(project):
    files = [path for path in project.folder.rglob("*") if path.is_file() and path.name != "train.py"]
    assert files
    return [path.name for path in files if b"Q7z" in path.read_bytes()]


@pytest.fixture
def leaky(project):
    project.write("train.py", SCRIPT)
    project.env.update(MY_API_KEY="lime-Q7z", STEPS="20")
    return project


def test_a_run_and_all_that_is_made_from_it(leaky):
    result = leaky.torchpulse("run", "--keep-events", "--out", "run", *COMMAND, status=1)
    assert "pear-Q7z, plum-Q7z and lime-Q7z refused" in result.stderr
    leaky.torchpulse("report", "run", "--html", "run.html")
    leaky.write("report.json", json.dumps(leaky.report("run")))
    for form in ("csv", "perfetto", "tensorboard"):
        leaky.torchpulse("export", "run", "--to", form, "--out", form)
    assert files_with_secrets(leaky) == []
    assert "token_accuracy" in (leaky.folder / "csv").read_text()
    assert b"***, *** and *** refused" in (leaky.folder / "run" / "run.db").read_bytes()


@pytest.mark.parametrize("options", [[], pytest.param(["--json"], marks=pytest.mark.long)])
def test_the_result_of_check(leaky, options):
    result = leaky.torchpulse("check", *options, *COMMAND, env={"STEPS": "1"}, status=1).stdout
    assert "refused" in result and "Q7z" not in result


@pytest.mark.long
def test_the_files_of_tune(leaky):
    leaky.torchpulse("tune", "--out", "failed", *COMMAND, env={"STEPS": "0"}, status=2)
    assert "refused" in "".join(log.read_text() for log in leaky.folder.glob("failed/trial-logs/*"))
    for _ in range(2):  # the second replaces the files of the first
        words = ["--out", "tuned", "--html", "tune.html", "--budget", "20", *COMMAND]
        leaky.torchpulse("tune", *words, env={"STEPS": "1000000"})
    assert files_with_secrets(leaky) == []

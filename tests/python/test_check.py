import os
import re
import shutil

import pytest
from conftest import EXAMPLES, FIXTURES, PYTHON
from trials import without_notices

SCRIPTS = FIXTURES / "check"
OTHER_PYTHONS = [path for path in os.environ.get("TORCHPULSE_OTHER_PYTHONS", "").split(":") if path]
PYTHONS = [PYTHON, *(pytest.param(path, marks=pytest.mark.long) for path in OTHER_PYTHONS)]


def release(version):
    return (99, 0) if version == "never" else tuple(map(int, version.split(".")[:2]))


def check(project, name, *arguments, python=PYTHON, options=(), status=1, env=None):
    shutil.copy(SCRIPTS / name, project.folder)
    return project.json(
        "check", "--json", *options, name, *arguments, status=status, env={"TORCHPULSE_PYTHON": python, **(env or {})}
    )


def comments(name, pattern):
    lines = enumerate((SCRIPTS / name).read_text().splitlines(), 1)
    return {number: found.groups() for number, line in lines if (found := re.search(rf"\S  # {pattern}$", line))}


def assert_problems_are_as_commented(result, name):
    found = {
        (problem["location"]["file"], problem["location"]["line"], problem["id"], problem["severity"] == "error")
        for problem in result["problems"]
    }
    assert found == {(name, line, id, bool(mark)) for line, (id, mark) in comments(name, r"([\w-]+)(!?)").items()}
    assert result["complete"] and not result["ready"]


def skip_unless_supported(project, python):
    version = project.call([python, "-c", "import importlib.metadata as m; print(m.version('torch'))"], status=None)
    if version.returncode or release(version.stdout) < (2, 1):
        pytest.skip(f"{python} has no PyTorch that check supports")


@pytest.mark.parametrize("python", PYTHONS)
def test_knows_which_operators_this_release_lacks(project, python):
    skip_unless_supported(project, python)
    result = check(project, "operators.py", python=python)
    installed = release(result["torch_version"])
    cases = comments("operators.py", r"(\w+) (\S+)")
    assert len(cases) == 20 and result["complete"]
    assert {problem["location"]["line"] for problem in result["problems"]} <= set(cases)
    for line, (op, arrival) in cases.items():
        if installed < (2, 4) and op.startswith(("_fused", "_amp")):
            continue
        found = [problem for problem in result["problems"] if problem["location"]["line"] == line]
        if installed >= release(arrival):
            assert not found
            continue
        (problem,) = [problem for problem in found if op in problem["op"]]
        assert (problem["id"], problem["arrives_in"] or "never") == ("missing-kernel", arrival)
        assert ("backward pass" in problem["detail"]) == op.endswith("backward")


@pytest.mark.parametrize("python", PYTHONS)
def test_lists_every_cuda_habit_in_one_go_and_leaves_files_alone(project, python):
    skip_unless_supported(project, python)
    project.write("model.pt", "precious")
    result = check(project, "habits.py", python=python)
    assert_problems_are_as_commented(result, "habits.py")
    assert result["steps"] < 50
    assert (project.folder / "model.pt").read_text() == "precious"


@pytest.mark.parametrize("python", PYTHONS)
def test_finds_what_runs_on_linux_and_fails_on_a_mac(project, python):
    skip_unless_supported(project, python)
    result = check(project, "mac_faults.py", python=python)
    assert_problems_are_as_commented(result, "mac_faults.py")
    details = " ".join(problem["detail"] for problem in result["problems"])
    for cause in ("collate_fn to each worker", "a lambda (mac_faults.py:", "type lock", "class Guarded", "reads scale"):
        assert cause in details


@pytest.mark.parametrize("python", PYTHONS)
def test_judges_by_the_installed_release(project, python):
    skip_unless_supported(project, python)
    result = check(project, "by_release.py", python=python, status=None)
    expected = {
        (line, id, bool(mark))
        for line, (id, spans) in comments("by_release.py", r"([\w-]+) (2\..*)").items()
        for first, dash, last, mark in re.findall(r"([\d.]+)(-?)([\d.]*)(!?)", spans)
        if release(first) <= release(result["torch_version"]) <= release((last or "never") if dash else first)
    }
    found = {(item["location"]["line"], item["id"], item["severity"] == "error") for item in result["problems"]}
    assert found == expected and expected and result["complete"]


@pytest.mark.long
def test_only_warns_of_workers_that_a_mac_may_not_start(project):
    project.write(
        "train.py",
        """
        import sys, torch
        list(torch.utils.data.DataLoader(range(2), num_workers=0 if sys.platform == "darwin" else 1))
        """,
    )
    (problem,) = project.json("check", "--json", "train.py")["problems"]
    assert (problem["id"], problem["severity"]) == ("unguarded-workers", "warning")


ENDLESS_LOADER = """
    import itertools, torch
    class Endless(torch.utils.data.DataLoader):
        def __init__(self, size):
            super().__init__(torch.ones(size, 1), sampler=itertools.cycle(range(size)))
            self.batches = super().__iter__()
        def __iter__(self):
            for _ in range(len(self.dataset)):
                yield next(self.batches)
    weight = torch.ones(1, device="mps", requires_grad=True)
    loader = Endless(100_000)
    for epoch in range(10):
        for batch in loader:
            loss = (weight * batch.to("mps")).sum()
            loss.backward()
        del loss
    weight.double()
    """
COUNTED_BATCHES = """
    import torch
    weight = torch.ones(1, device="mps", requires_grad=True)
    try:
        for epoch in range(3):
            batches = iter(torch.utils.data.DataLoader(torch.ones(40, 1)))
            for _ in range(40):
                (weight * next(batches).to("mps")).sum().backward()
        weight.double()
    except Exception as error:
        print(f"Training failed: {error}")
    """


@pytest.mark.parametrize("source, line", [(ENDLESS_LOADER, 16), (COUNTED_BATCHES, 8)], ids=["endless", "counted"])
def test_reaches_the_lines_after_a_loop_that_expects_a_whole_epoch(project, source, line):
    project.write("train.py", source)
    result = project.json("check", "--json", "train.py", status=1)
    assert [(problem["id"], problem["location"]["line"]) for problem in result["problems"]] == [("float64", line)]
    assert result["complete"]


@pytest.mark.long
def test_a_script_that_a_cut_may_have_broken_is_not_ready(project):
    project.write("train.py", COUNTED_BATCHES.replace("40", "1_000_000"))
    screen = project.torchpulse("check", "train.py", status=1).stdout
    assert "had cut an epoch short" in screen and "Not checked to the end" in screen


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("name", ["sound.py", "sound_workers.py"])
def test_raises_no_false_alarm(project, name, python):
    skip_unless_supported(project, python)
    result = check(project, name, python=python, status=0)
    assert (result["problems"], result["notes"], result["complete"]) == ([], [], True)


def test_follows_a_backward_pass_a_freed_source_and_an_error(project):
    project.write(
        "train.py",
        """
        import torch
        x = torch.rand(4, 3).to("mps", non_blocking=True).requires_grad_()
        distances = torch.pdist(x)
        distances.sum().backward()
        raise ValueError("no data")
        """,
    )
    screen = project.torchpulse("check", "train.py", status=1).stdout
    assert re.search(r"(?s)py:2 .* is freed .*py:3 .*backward pass needs aten::_pdist_backward.*py:5 .*no data", screen)


@pytest.mark.parametrize("source", ["print('hello')", "import no_such_module", "raise SystemExit(3)", "def ("])
def test_refuses_a_script_that_never_reaches_torch(project, source):
    project.write("train.py", source)
    result = project.torchpulse("check", "--json", "train.py", status=2)
    assert result.stdout == "" and without_notices(result.stderr).count("\n") == 1 and "never imported" in result.stderr


def test_stops_an_endless_loop_written_by_hand(project):
    project.write("train.py", "import torch\nweight = torch.ones(1, device='mps')\nwhile True:\n    weight *= 0.9\n")
    result = project.json("check", "--json", "train.py")
    assert result["complete"] and "stopped at train.py:4" in result["notes"][-1]


@pytest.mark.long
def test_passes_the_healthy_example(project):
    result = project.json("check", "--json", EXAMPLES / "healthy.py")
    assert (result["problems"], result["complete"]) == ([], True)


@pytest.mark.long
@pytest.mark.parametrize("framework", ["trainer", "accelerate", "lightning"])
def test_points_at_the_users_lines_under_a_framework(project, framework):
    assert_problems_are_as_commented(check(project, "frameworks.py", framework), "frameworks.py")
    assert [path.name for path in project.folder.iterdir()] == ["frameworks.py"]


def assert_names_the_planted_layers_and_no_other(result):
    forward, backward = result["problems"]
    assert (forward["op"], backward["op"]) == ("scale", "slope")
    assert "output" in forward["detail"] and "gradient" in backward["detail"]
    assert forward["location"]["file"] == "planted.py"
    assert result["notes"] == ["Not compared, as they draw random numbers: noise."]
    assert (result["device"], result["complete"]) == ("mps", True) and result["layers"] >= 12


def test_against_cpu_on_the_simulated_mac(simulated_mac):
    assert_names_the_planted_layers_and_no_other(check(simulated_mac, "planted.py", "wrong", options=["--against-cpu"]))


@pytest.mark.long
@pytest.mark.parametrize("python", PYTHONS)
def test_against_cpu_under_releases_that_the_simulated_mac_lacks(project, python):
    skip_unless_supported(project, python)
    result = check(project, "planted.py", "wrong", python=python, options=["--against-cpu"], env={"PRETEND_GPU": "1"})
    assert_names_the_planted_layers_and_no_other(result)


@pytest.mark.long
def test_against_cpu_passes_a_right_model_on_the_simulated_mac(simulated_mac):
    screen = simulated_mac.torchpulse("check", "--against-cpu", SCRIPTS / "planted.py", "right").stdout
    assert "on mps and on the CPU: outputs and gradients agree" in screen


@pytest.mark.long
def test_against_cpu_needs_a_gpu(project):
    arguments = ["check", "--against-cpu", SCRIPTS / "planted.py", "right"]
    assert "needs a GPU" in project.torchpulse(*arguments, status=2, env={"CUDA_VISIBLE_DEVICES": ""}).stderr

"""The faults that need a real PyTorch. It starts once, and each case is a fork of it with a recorder of its own."""

import json

import pytest
from conftest import EXECUTABLE, Project

STEPS = 30

CASES = f"""
    import json, os, subprocess, sys, threading, time, warnings
    import torch, torch._dynamo
    from torchpulse._recorder import lifecycle

    def train(steps={STEPS}, each_step=lambda: None):
        torch.manual_seed(0)
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for batch in torch.utils.data.DataLoader(torch.ones(steps * 2, 4), batch_size=2):
            optimizer.zero_grad()
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
            each_step()
        return loss.item()

    def threads_at_once():
        together = threading.Barrier(3)
        threads = [threading.Thread(target=train, args=({STEPS}, together.wait)) for _ in range(3)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]

    def threads_in_turn():
        for _ in range(2):
            thread = threading.Thread(target=train)
            thread.start()
            thread.join()

    def own_profiler():
        with torch.profiler.profile(with_stack=True) as profile:
            train()
        calls = {{event.key: event.count for event in profile.key_averages()}}
        assert calls["aten::linear"] == calls["Optimizer.step#SGD.step"] == {STEPS}, calls

    def fork_in_the_loop():
        def fork():
            if os.fork() == 0:
                torch.nn.Linear(1, 1)
                torch.ones(1).item()
                os._exit(0)
            assert os.wait()[1] == 0
        warnings.simplefilter("ignore")
        train(each_step=fork)

    def daemonise():
        if os.fork() > 0:
            assert os.wait()[1] == 0
            return
        os.setsid()
        train()

    def thread_in_a_hook_at_exit():
        class Endless(torch.nn.Module):
            def forward(self):
                while True:
                    time.sleep(0.001)
        train()
        threading.Thread(target=Endless(), daemon=True).start()
        time.sleep(0.05)

    def suspended():
        train()
        stop = f"kill -STOP {{os.getpid()}}; sleep 2.5; kill -CONT {{os.getpid()}}"
        subprocess.run(["sh", "-c", stop])
        time.sleep(0.5)

    def lacking(owner, name):
        def case():
            train()
        case.hidden = owner, name
        return case

    no_optimizer_hooks = lacking(sys.modules["torch.optim.optimizer"], "register_optimizer_step_pre_hook")
    no_loader_class = lacking(torch.utils.data.dataloader, "_BaseDataLoaderIter")
    no_engine = lacking(torch.autograd.Variable, "_execution_engine")
    no_compile_function = lacking(torch._dynamo.convert_frame, "_compile")
    no_save = lacking(torch.serialization, "save")
    no_frame_hook = lacking(torch._C._dynamo.eval_frame, "set_eval_frame")
    no_distributed = lacking(torch.distributed, "is_available")

    def run_case(name, address):
        case = globals()[name]
        hidden = getattr(case, "hidden", None)
        # Hidden while we attach. PyTorch itself needs some of them afterwards.
        if hidden:
            kept = getattr(*hidden)
            delattr(*hidden)
        assert lifecycle.start(torch, address)
        if hidden:
            setattr(*hidden, kept)
        case()

    os.environ["TORCHPULSE_STALL_SECONDS"] = "2"
    statuses = {{}}
    for name in sys.argv[2:]:
        words = [sys.argv[1], "run", "--out", name, "--", "sh", "-c", "echo $TORCHPULSE_SOCKET; read line; true"]
        recorder = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        address = recorder.stdout.readline().strip()
        if (child := os.fork()) == 0:
            run_case(name, address)
            if name == "thread_in_a_hook_at_exit":
                sys.exit()
            lifecycle.finish()
            os._exit(0)
        statuses[name] = os.waitpid(child, 0)[1]
        recorder.communicate("end\\n")
    print(json.dumps(statuses))
"""

# What is taken away, and the evidence for steps that is left.
LACKING = {
    "no_optimizer_hooks": "backward",
    "no_loader_class": "optimizer",
    "no_engine": "optimizer",
    "no_compile_function": "optimizer",
    "no_save": "optimizer",
    "no_frame_hook": "optimizer",
    "no_distributed": "optimizer",
}
UNDISTURBED = ["own_profiler", "fork_in_the_loop", "daemonise", "thread_in_a_hook_at_exit", "suspended"]


@pytest.fixture(scope="module")
def report_of(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("faults"))
    project.write("cases.py", CASES)
    result = project.python("cases.py", EXECUTABLE, *LACKING, *UNDISTURBED, "threads_at_once", "threads_in_turn")
    statuses = json.loads(result.stdout)

    def report_of(case):
        assert statuses[case] == 0, result.stderr
        return project.report(case)

    assert "Exception in thread" not in result.stderr
    return report_of


@pytest.mark.parametrize("case", UNDISTURBED)
def test_the_run_is_whole(report_of, case):
    report = report_of(case)
    assert (report["steps"]["count"], report["steps"]["source"]) == (STEPS, "optimizer")
    assert report["missing"] == [] and "stalled" not in [finding["id"] for finding in report["findings"]]


def test_of_threads_that_train_at_once_one_is_recorded(report_of):
    report = report_of("threads_at_once")
    assert STEPS - 1 <= report["steps"]["count"] <= STEPS + 2
    assert sum(report["phases"].values()) == pytest.approx(1)
    assert "Several threads" in " ".join(report["missing"])


def test_threads_that_train_in_turn_are_all_recorded(report_of):
    assert report_of("threads_in_turn")["steps"]["count"] == 2 * STEPS


@pytest.mark.parametrize("case", LACKING)
def test_what_a_release_lacks_is_absent_and_the_rest_works(report_of, case):
    report = report_of(case)
    assert (report["steps"]["count"], report["steps"]["source"]) == (STEPS, LACKING[case])
    assert report["phases"]["forward"] > 0
    assert (report["phases"]["data"] > 0) == (case != "no_loader_class")
    assert (report["phases"]["backward"] > 0) == (case != "no_engine")
    if case != "no_frame_hook":
        assert "is off" in " ".join(report["missing"])

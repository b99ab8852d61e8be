"""torchpulse.record() and %%torchpulse, in a real Jupyter kernel and in scripts."""

import json
import os
import signal
import textwrap

import nbformat
import pytest
from conftest import PYTHON
from live_run import eventually
from nbclient import NotebookClient
from simulated import on_simulated_mac
from training.checks import notes_of

LOOP = """\
import os, sys, time
import torch
import torchpulse

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)

def train(steps, delay=0):
    collate = lambda items: time.sleep(delay) or torch.stack(items)
    for batch in torch.utils.data.DataLoader(list(torch.randn(2 * steps, 4)), 2, collate_fn=collate):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
"""

# The probe's own hooks are C pointers: in a function's object, and in the table entry that a built-in points to.
HOOKS = """\
import ctypes, warnings

def hooks():
    call = torch.nn.Module.__call__
    vectorcall_offset = ctypes.c_ssize_t.from_address(id(type(call)) + 56).value
    pointer = ctypes.pythonapi.PyCFunction_GetFunction
    pointer.argtypes, pointer.restype = [ctypes.py_object], ctypes.c_void_p
    return {
        "forward": ctypes.c_void_p.from_address(id(call) + vectorcall_offset).value,
        "backward": pointer(torch.autograd.Variable._execution_engine.run_backward),
        "optimizer": list(sys.modules["torch.optim.optimizer"]._global_optimizer_pre_hooks),
        "save": torch.save,
        "ddp": torch.nn.parallel.DistributedDataParallel._post_forward,
        "imports": list(sys.meta_path),
        "warnings": warnings.showwarning,
    }

def changed():
    return [name for name, hook in hooks().items() if hook != before[name]]

train(1)
before = hooks()
"""


class Notebook:
    def __init__(self, client):
        self.client = client

    def execute(self, source):
        cells = self.client.nb.cells
        cells.append(nbformat.v4.new_code_cell(textwrap.dedent(source)))
        return self.client.execute_cell(cells[-1], len(cells) - 1).outputs

    def value(self, expression):
        (output,) = self.execute(f"import json; print(json.dumps({expression}))")
        assert output.output_type == "stream", output
        return json.loads(output.text)


@pytest.fixture
def notebook(project, monkeypatch):
    # Over Unix sockets in the test's own folder.
    spec = {"argv": [PYTHON, "-m", "ipykernel_launcher", "-f", "{connection_file}"], "language": "python"}
    project.write("jupyter/kernels/test/kernel.json", json.dumps({**spec, "display_name": "test"}))
    monkeypatch.setenv("JUPYTER_PATH", str(project.folder / "jupyter"))
    monkeypatch.chdir(project.folder)
    client = NotebookClient(nbformat.v4.new_notebook(), kernel_name="test", timeout=300, startup_timeout=300)
    client.allow_errors = True
    client.create_kernel_manager().transport = "ipc"
    client.reset_execution_trackers()
    with client.setup_kernel(env={**project.env, "IPYTHONDIR": str(project.folder / "ipython")}):
        yield Notebook(client)


def of_type(outputs, kind):
    return [output for output in outputs if output.output_type == kind]


def ending(project, run):
    report = project.report(run)
    return report["status"], report["steps"]["count"]


def test_a_kernel_records_again_and_again(project, notebook):
    assert notebook.execute(LOOP + HOOKS) == []

    (shown,) = notebook.execute("with torchpulse.record() as run:\n    train(30, 0.02)\n    during = changed()")
    assert "input-bound" in shown.data["text/plain"]
    assert "<iframe" in shown.data["text/html"] and "for batch in torch.utils" in shown.data["text/html"]
    report = notebook.value("run.report()")
    assert report == project.report(notebook.value("str(run.folder)"))
    assert (report["status"], report["steps"]["count"]) == ("finished", 30)
    location = report["findings"][0]["location"]
    assert (location["file"], location["line"]) == ("In[1]", 10)
    assert {"forward", "backward", "optimizer", "save", "ddp", "imports"} <= set(notebook.value("during"))
    assert notebook.value("changed()") == []

    shown, result = notebook.execute("%%torchpulse --out 'a b'\nkept = 7\ntrain(kept)\nkept * 6")
    assert "7, found by the optimizer" in shown.data["text/plain"]
    assert result.data["text/plain"] == "42"
    assert ending(project, "a b") == ("finished", 7)

    # An error stops the notebook as it would without the magic, and the run says where it was.
    notebook.execute("%load_ext torchpulse")
    shown, error = notebook.execute("%%torchpulse --out failed\ntrain(kept)\n1 / 0")
    assert error.ename == "ZeroDivisionError"
    assert "failed" in shown.data["text/plain"]
    assert "line 3, in <module>\n    1 / 0" in notes_of(project, "failed", "exception")[0]["traceback"]
    assert ending(project, "failed") == ("failed", 7)

    # Jupyter interrupts the kernel's whole process group.
    cell = f"%%torchpulse --out stopped\ntrain(5)\nos.killpg(0, {signal.SIGINT:d})\ntime.sleep(100)"
    assert [error.ename for error in of_type(notebook.execute(cell), "error")] == ["KeyboardInterrupt"]
    assert ending(project, "stopped") == ("killed", 5)

    (error,) = notebook.execute("%%torchpulse --out stopped\nkept = 0")
    assert "already holds a run" in error.evalue
    assert "--out FOLDER" in str(notebook.execute("%%torchpulse --fast\nkept = 0"))
    assert notebook.value("[kept, changed()]") == [7, []]

    notebook.execute("block = torchpulse.record('killed'); block.__enter__(); train(9)")
    os.killpg(notebook.value("os.getpgrp()"), signal.SIGKILL)
    eventually(lambda: ending(project, "killed") == ("killed", 9))


def test_a_notebook_on_the_simulated_mac(project, request):
    mac = on_simulated_mac(project, gflops=2)
    notebook = request.getfixturevalue("notebook")
    cell = """\
        for step in range(40):
            kept.append(model(torch.ones(4096, 64, device="mps")))
            kept[-1].mean().backward()
            torch.mps.synchronize()
        """
    notebook.execute("import torch, torchpulse\nmodel, kept = torch.nn.Linear(64, 64).to('mps'), []")
    (shown,) = notebook.execute("%%torchpulse --out leak\n" + textwrap.dedent(cell))
    assert "mps (Apple M0)" in shown.data["text/plain"] and "memory-growth" in shown.data["text/html"]
    report = mac.report("leak")
    assert (report["steps"]["count"], report["gpu"]["source"]) == (40, "command-buffers")
    assert report["loss"]["last"] == notebook.value("kept[-1].mean().item()")
    (leak,) = (finding for finding in report["findings"] if finding["id"] == "memory-growth")
    assert "`kept`" in leak["evidence"] and "1.00 MiB a step" in leak["evidence"]
    allocated = notebook.value("[torchpulse.memory()['allocated_bytes'], torch.mps.current_allocated_memory()]")
    assert allocated[0] == allocated[1] > 40 << 20


BLOCKS = """
train(3)
files = os.listdir("/dev/fd")
with torchpulse.record("block") as run:
    with torchpulse.record(show=False) as inner:
        train(10)
assert os.listdir("/dev/fd") == files
print(run.folder.name, inner.folder.name, run.report()["steps"]["count"])
"""


@pytest.mark.long
def test_a_script_records_a_block(project):
    result = project.python(project.write("train.py", LOOP + BLOCKS))
    assert result.stdout.split() == ["block", "block", "10"]
    assert result.stderr.count("10, found by the optimizer") == 1
    assert not (project.folder / "torchpulse-runs").exists()


def test_under_run_a_block_is_part_of_that_run(project):
    result = project.torchpulse("run", "--out", "whole", project.write("train.py", LOOP + BLOCKS + "train(4)"))
    assert result.stdout.split()[:2] == ["whole", "whole"]
    assert ending(project, "whole") == ("finished", 17)
    assert not (project.folder / "block").exists()

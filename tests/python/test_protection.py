"""No command escapes the protection of a trial, and the user is told which one is in force and what it did."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from conftest import EXECUTABLE, PYTHON, Project
from pseudo_terminal import PseudoTerminal
from trials import KERNEL_LEVELS, LEVELS, MOUNTS, REFUSING, contents, in_trial, require, torchpulse_at

TRAIN = """
    import torch
    model = torch.nn.Linear(4, 1)
    torch.save(model.state_dict(), "ckpt.pt")
    for _ in range(3):
        model(torch.ones(4)).sum().backward()
"""
OVERWRITE = "open('ckpt.pt', 'w').write('lost')"


@pytest.fixture
def work(tmp_path):
    project = Project(tmp_path / "work")
    for name in ("ckpt.pt", "train.log", "old/best.pt"):
        project.write(name, "precious")
    project.env["PATH"] = f"{os.path.dirname(PYTHON)}:{os.environ['PATH']}"
    return project


@pytest.mark.parametrize("level", KERNEL_LEVELS)
def test_no_wrapper_escapes(work, level):
    wrapper = f"""
        python3 -I -c "{OVERWRITE}"
        env -i {PYTHON} -c "{OVERWRITE}"
        PYTHONPATH=. {PYTHON} -c "{OVERWRITE}"
        (echo lost > train.log)
        echo lost | env -i tee train.log
        env -i chmod 0 ckpt.pt
        env -i rm -r old
        echo the output can be opened again >> /dev/stderr
    """
    work.write("train.sh", wrapper)
    before = contents(work.folder)
    in_trial(level, work, "sh", "train.sh")
    assert contents(work.folder) == before


@pytest.mark.parametrize("level", [*MOUNTS[:1], REFUSING])
def test_wrapper_that_sets_pythonpath_and_logs_is_checked(work, level):
    work.write("train.py", TRAIN)
    work.write("train.sh", "set -eo pipefail\nexport PYTHONPATH=$(pwd)\nrm -r old\npython3 train.py | tee train.log")
    before = contents(work.folder)
    result = json.loads(torchpulse_at(level, work, "check", "--json", "--", "bash", "train.sh").stdout)
    assert result["complete"] and result["operators"] > 0
    assert result["protection"]["level"] == level and result["protection"]["changes"] is None
    assert contents(work.folder) == before


def test_python_named_without_a_path_keeps_its_environment(work):
    words = ["python3", "-c", "import sys; print(sys.prefix)"]
    said = work.torchpulse("check", "--show-output", "--", *words, status=2).stderr
    assert work.call(words).stdout in said


@pytest.mark.parametrize("verb", ["check", "tune"])
def test_python_that_ignores_us_is_named_as_the_cause(work, verb):
    said = work.torchpulse(verb, "--", PYTHON, "-I", "-c", "pass", status=2).stderr
    assert "started no Python that could be" in said and "python -I" in said


@pytest.mark.parametrize("level", LEVELS)
def test_only_real_caches_are_written(work, tmp_path, level):
    scratch = Project(tmp_path / "cache")
    kept = [scratch.write(name, "precious") for name in ("runs/ckpt.pt", "datasets/mine.txt", "results.csv")]
    names = "TORCH_HOME HF_HOME HF_HUB_CACHE HF_DATASETS_CACHE TORCHINDUCTOR_CACHE_DIR TRITON_CACHE_DIR CUDA_CACHE_PATH"
    script = """
        import os, sys
        cached = [os.environ["TORCH_HOME"] + "/hub/model", os.environ["TRITON_CACHE_DIR"] + "/kernel"]
        for path in sys.argv[1:] + cached:
            open(path, "w").write("new")
    """
    env = dict.fromkeys(names.split(), str(scratch.folder))
    in_trial(level, work, PYTHON, work.write("script.py", script), *kept, env=env)
    left = {
        str(path.relative_to(scratch.folder)): path.is_file() and path.read_text() for path in contents(scratch.folder)
    }
    assert left == {
        **dict.fromkeys(["runs", "datasets", "hub", "torchpulse-cache"], False),
        **dict.fromkeys(["runs/ckpt.pt", "datasets/mine.txt", "results.csv"], "precious"),
        **dict.fromkeys(["hub/model", "torchpulse-cache/kernel"], "new"),
    }


@pytest.mark.parametrize("level", LEVELS)
def test_data_in_tmpdir_is_found_and_protected(work, tmp_path, level):
    data = Project(tmp_path).write("job/data/rows.txt", "precious")
    code = "import os; file = open(os.environ['TMPDIR'] + '/data/rows.txt', 'r+'); print(file.read()); file.write('!')"
    assert in_trial(level, work, PYTHON, "-c", code, env={"TMPDIR": str(tmp_path / "job")}) == ["precious"]
    assert data.read_text() == "precious" and os.listdir(tmp_path / "job") == ["data"]


@pytest.mark.parametrize("level", LEVELS if os.access("/dev/shm", os.W_OK) else [])
def test_folder_in_shared_memory_is_protected(work, level):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        data = Project(Path(folder)).write("rows.txt", "precious")
        in_trial(level, work, PYTHON, "-c", f"import os; os.remove('{data}')")
        assert data.read_text() == "precious"


@pytest.mark.parametrize("level", LEVELS if os.access("/dev/shm", os.W_OK) else [])
def test_data_in_shared_memory_is_protected_and_memory_stays_shared(work, level):
    script = """
        import multiprocessing, os, sys
        from multiprocessing.shared_memory import SharedMemory
        data, memory = sys.argv[1:]
        print(open(data).read())
        for path in (data, memory, memory + "-new"):
            open(path, "w").write("written")
        print(open(data).read())
        os.remove(data)
        os.makedirs(memory + "-folder/half")
        SharedMemory(create=True, size=8).unlink()
        print(multiprocessing.Value("i", 3).value, os.statvfs("/dev/shm").f_blocks)
    """
    with (
        tempfile.NamedTemporaryFile(dir="/dev/shm", suffix=".npy") as data,
        tempfile.NamedTemporaryFile(dir="/dev/shm") as memory,
    ):
        Path(data.name).write_text("precious")
        printed = in_trial(level, work, PYTHON, work.write("script.py", script), data.name, memory.name)
        assert printed == ["precious", "written", f"3 {os.statvfs('/dev/shm').f_blocks}"]
        assert (data.read(), memory.read()) == (b"precious", b"written")
        assert list(Path("/dev/shm").glob(Path(memory.name).name + "-*")) == []


@pytest.mark.parametrize("level", MOUNTS if os.access("/dev/shm", os.W_OK) else [])
def test_memory_that_a_dead_process_left_can_be_replaced(work, level):
    handle, path = tempfile.mkstemp(dir="/dev/shm")
    try:
        os.write(handle, b"stale\n")
        os.close(handle)
        assert in_trial(level, work, "sh", "-c", f"cat {path} && rm {path} && echo new > {path}") == ["stale"]
        assert Path(path).read_text() == "stale\n"
    finally:
        os.remove(path)


@pytest.mark.parametrize("level", KERNEL_LEVELS)
def test_folder_that_only_has_the_place_of_a_cache_is_protected(work, tmp_path, level):
    home, scratch = Project(tmp_path / "home"), Project(tmp_path / "scratch")
    kept = [work.write("hub/models.py", "precious"), scratch.write("runs/ckpt.pt", "precious")]
    (home.folder / ".cache/huggingface").mkdir(parents=True)
    for name in (".triton", ".cache/huggingface/hub"):
        (home.folder / name).symlink_to(scratch.folder)
    env = {"HOME": str(home.folder), "TORCH_HOME": ".", "HF_HOME": "", "XDG_CACHE_HOME": "", "TRITON_CACHE_DIR": ""}
    in_trial(level, work, "sh", "-c", '/bin/rm "$@"; true', "sh", *kept, env=env)
    assert [path.read_text() for path in kept] == ["precious", "precious"]


@pytest.mark.parametrize("level", LEVELS)
def test_inherited_descriptor_leads_to_no_real_file(work, level):
    with open(work.folder / "train.log", "a") as log, open(work.folder / "ckpt.pt") as data:
        code = f"import os; os.write({log.fileno()}, b'more'); print(os.read({data.fileno()}, 8))"
        assert in_trial(level, work, PYTHON, "-c", code, pass_fds=[log.fileno(), data.fileno()]) == ["b'precious'"]
    assert (work.folder / "train.log").read_text() == "precious"


@pytest.mark.parametrize("name", ["python_train.sh", "python"])
def test_wrapper_named_like_python_is_never_run_unprotected(work, name):
    work.write(name, "#!/bin/sh\necho lost > ckpt.pt").chmod(0o755)
    torchpulse_at(REFUSING, work, "check", "--", f"./{name}", status=2)
    assert (work.folder / "ckpt.pt").read_text() == "precious"


@pytest.mark.parametrize("level", LEVELS if shutil.which("setsid") else [])
def test_daemon_of_a_wrapper_ends_with_the_trial(work, level):
    [pid] = in_trial(level, work, "sh", "-c", "echo $(setsid sh -c 'echo $$; exec sleep 600 >&-' &)")
    work.call(["sh", "-c", f"while grep -qs 'State:.[RS]' /proc/{pid}/status; do sleep 0.05; done"], timeout=60)


def test_wrapper_may_clear_its_temporary_folder(work):
    work.write("train.py", TRAIN)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        words = ["check", "--json", "--", "sh", "-c", "rm -rf $TMPDIR/*; python3 train.py"]
        assert json.loads(torchpulse_at(KERNEL_LEVELS[0], work, *words, env={"TMPDIR": folder}).stdout)["complete"]


def test_interrupted_check_cleans_up_and_lists_the_changes(work):
    work.env |= {"TORCHPULSE_PROTECTION": "none", "TORCH_HOME": "models"}
    words = ["check", "--show-output", "--", "sh", "-c", "echo lost > train.log; echo started; sleep 600"]
    with work.start(*words, stderr=subprocess.PIPE) as check:
        next(line for line in check.stderr if line == "started\n")
        check.send_signal(signal.SIGTERM)
        assert "  changed  train.log\n" in check.stderr.readlines()
    assert check.returncode == -signal.SIGTERM and not (work.folder / "models").exists()


@pytest.mark.parametrize("level", MOUNTS)
def test_local_server_is_reached_through_the_mounts(work, level):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/s")
        server.listen()
        code = f"import socket; print(socket.socket(socket.AF_UNIX).connect_ex('{folder}/s'))"
        assert in_trial(level, work, PYTHON, "-c", code) == ["0"]


@pytest.mark.parametrize("user", ["root", "another"])
def test_mounts_below_the_working_folder(work, user):
    """The test's own mounts are made in a namespace too."""
    require("mounts")
    own_namespace = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or work.call([*own_namespace, "true"], status=None).returncode:
        pytest.skip("unshare cannot make a user namespace")
    script = """
        set -e
        mkdir 'a, b:c' fixed
        mount -t tmpfs none 'a, b:c'
        echo precious > 'a, b:c/rows'
        mount -t tmpfs -o ro none fixed
        mount --bind train.log ckpt.pt
        "$@" check --show-output -- python3 trial.py || cat 'a, b:c/rows' train.log
    """
    trial = """
        import os
        for name in ("a, b:c/rows", "train.log", "ckpt.pt"):
            os.system(f"echo lost > '{name}'")
        for name in ("a, b:c/rows", "new.txt"):
            open(name, "w").write("copied")
            print("read", open(name).read())
    """
    work.write("trial.py", trial)
    as_user = ["unshare", "--map-user=1000", "--map-group=1000"] if user == "another" else []
    words = [*own_namespace, "sh", work.write("mount.sh", script), *as_user, EXECUTABLE]
    result = work.call(words, env={"TORCHPULSE_PROTECTION": "mounts"})
    assert result.stdout == "precious\nprecious" and result.stderr.count("read copied") == 2, result.stderr
    assert not (work.folder / "new.txt").exists()


@pytest.mark.parametrize("level", ["mounts", "landlock"] if sys.platform == "linux" else [])
@pytest.mark.parametrize("group", [4321, 4322], ids=["own group", "shared group"])
def test_user_of_a_shared_machine(level, group):
    """Their folders lie below those of root, and their files may belong to a project's group."""
    require(level)
    if os.geteuid() != 0 or not shutil.which("setpriv"):
        pytest.skip("it needs root and setpriv, to become another user")
    as_user = ["setpriv", "--reuid=4321", "--regid=4321", "--groups=4322"]
    python = shutil.which("python3", path="/usr/bin")
    with tempfile.TemporaryDirectory(dir="/tmp") as top:
        os.chmod(top, 0o755)
        work = Project(Path(top, "users/me/work"))
        files = [work.write("log.txt", "old"), work.write(f"{top}/scratch/me/out/ckpt.pt", "old")]
        for path in [*files, *(file.parent for file in files), work.folder.parent]:
            os.chown(path, 4321, group)
        env = {"HOME": str(work.folder.parent), "TORCHPULSE_PYTHON": str(python), "TORCHPULSE_PROTECTION": level}
        code = "import os, sys\nfor f in sys.argv[1:]: open(f, 'a').write('er'); print(os.getuid(), open(f).read())"
        words = [*as_user, EXECUTABLE, "check", "--show-output", "--", python, "-c"]
        if "never imported" not in (said := work.call([*words, "pass"], env=env, status=None).stderr):
            pytest.skip(f"another user cannot run this installation so: {said}")
        assert work.call([*words, code, *files], env=env, status=2).stderr.count("4321 older\n") == 2
        assert [file.read_text() for file in files] == ["old", "old"]


@pytest.mark.parametrize("verb", ["check", "tune"])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("echo 1 > train.log", "may write only in $TMPDIR"),
        ("python3 train.py > train.log; echo done", "may write only in $TMPDIR"),
        ("mkdir -p exp && cd exp", "'exp' was made in the trial's private copy"),
    ],
)
def test_failure_that_the_protection_causes_is_not_the_scripts(work, verb, line, cause):
    last = torchpulse_at(REFUSING, work, verb, "--", "sh", "-c", line, status=2).stderr.splitlines()[-1]
    assert "the protection of your files" in last and cause in last and "by itself" not in last


def test_failure_of_the_scripts_own_is_not_the_protections(work):
    work.write("train.py", "import os\nos.system('echo 1 > train.log')\nos.mkdir('out')\nopen('missing.csv')")
    last = torchpulse_at(REFUSING, work, "tune", "train.py", status=2).stderr.splitlines()[-1]
    assert "fails by itself" in last and "missing.csv" in last


def test_check_gives_no_verdict_on_a_script_that_the_protection_stopped(work):
    work.write("train.py", "import subprocess, torch\nsubprocess.run('echo 1 > train.log', shell=True, check=True)")
    result = torchpulse_at(REFUSING, work, "check", "train.py", status=2)
    assert result.stdout == "" and "could not finish, as the protection of your files" in result.stderr


def test_without_the_kernel_it_warns_first_and_lists_the_changes(work):
    line = "echo started; echo lost > train.log; env -i rm -r old; echo 1 > new.txt; rm ckpt.pt"
    words = ["check", "--show-output", "--", "sh", "-c", line]
    lines = work.torchpulse(*words, env={"TORCHPULSE_SANDBOX_LOCKED": "1"}, status=2).stderr.splitlines()
    assert lines[0].startswith("Your files are NOT protected") and lines[1] == "started"
    assert lines[3:-1] == ["  created  new.txt", "  deleted  old", "  changed  train.log"]


@pytest.mark.parametrize(("answer", "runs"), [(b"\n", False), (b"y\n", True)])
def test_without_the_kernel_it_asks_on_a_terminal(work, answer, runs):
    words = ["sh", "-c", 'cd "$1" && "$0" check -- sh -c "echo 1 > new.txt"; echo over', EXECUTABLE, work.folder]
    with PseudoTerminal(words, work.env | {"TORCHPULSE_SANDBOX_LOCKED": "1"}) as terminal:
        terminal.read_until(lambda: b"[y/N]" in terminal.output)
        terminal.type(answer)
        terminal.read_until(lambda: b"over\r\n" in terminal.output)
    assert (work.folder / "new.txt").exists() == runs and (b"nothing was run" in terminal.output) != runs


def test_level_that_does_not_hold_is_passed_over_or_refused(work):
    """No mount can be made below a process that Landlock binds."""
    require("landlock" if MOUNTS else pytest.skip("only Linux has two levels"))
    inner = f"cd $TMPDIR; mkdir t w; cd w; export TMPDIR=$TMPDIR/t; {EXECUTABLE} tune -- true; true"
    clean = ["env", "-u", "TORCHPULSE_PROTECTION", "-u", "TORCHPULSE_PLUGINS", f"PATH={work.env['PATH']}"]
    assert "protected by Landlock" in in_trial("landlock", work, *clean, "sh", "-c", inner)[0]
    [refusal] = in_trial("landlock", work, *clean, "TORCHPULSE_PROTECTION=mounts", "sh", "-c", inner)
    assert "'mounts' is not available here" in refusal


def test_unknown_level_is_refused(work):
    said = work.torchpulse("check", "--", "true", env={"TORCHPULSE_PROTECTION": "strong"}, status=2).stderr
    assert "TORCHPULSE_PROTECTION needs one of" in said and "'strong'" in said


@pytest.mark.parametrize("length", [50, 51, 52, 53])
def test_the_temporary_folder_leaves_room_for_the_longest_socket_of_a_mac(work, length):
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="x" * (length - len("/tmp/12345678/"))) as folder:
        (temporary,) = in_trial("none", work, "sh", "-c", "echo $TMPDIR", env={"TMPDIR": folder + "/"})
    assert len(f"{temporary}/torch-shm-dir-123456/manager.sock") <= 103

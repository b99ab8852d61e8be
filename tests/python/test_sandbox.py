"""A script must see the same under the file protection as without it, and leave the user's files as they were."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import PYTHON, Project
from trials import LEVELS, MOUNTS, REFUSING, WITHOUT_CHECK, contents, in_trial

PLAIN_PYTHON = """
    import glob, gzip, importlib.machinery, io, logging, os, runpy, shutil, sqlite3, subprocess, sys, tarfile, tempfile
    from pathlib import Path

    def show(call, *args):
        try:
            print(call(*args))
        except OSError as error:
            print(type(error).__name__, error.filename)

    with open("log.txt", "a") as log:
        log.write("more")
        print(log.name)
    with open("old/a.txt", "r+") as file:
        file.write("X")
    Path("link.txt").write_text("through a link")
    with io.FileIO("kept/stays.txt", "w") as raw, open("log.txt", "rb", 0) as other:
        print(raw.write(b"raw"), isinstance(other, io.FileIO))
    os.truncate("short.txt", 2)
    os.chmod("short.txt", 0o600)
    os.link("linked.txt", "hard.txt")
    Path("hard.txt").write_text("both")
    os.rename("old", "moved")
    os.replace("first.txt", "second.txt")
    shutil.rmtree("out")
    show(os.listdir, "out")
    show(open, "out/new.txt", "w")
    os.makedirs("out/deep/er")
    os.symlink("deep/er", "out/latest")
    Path("out/latest/b.txt").write_text("b")
    shutil.copytree("moved", "out/copy")
    shutil.move("out/copy/a.txt", "kept")
    Path("kept/gone.txt").unlink()
    show(os.rmdir, "kept")
    show(os.mkdir, "kept")
    show(os.remove, "first.txt")
    show(open, "log.txt", "x")
    show(os.rename, "out", "kept")
    os.chdir("out/deep")
    Path("../up.txt").write_text(os.path.basename(os.getcwd()))
    os.chdir("../..")
    logging.basicConfig(filename="train.log", filemode="w", format="%(message)s")
    logging.warning("logged")
    with tempfile.NamedTemporaryFile("w", delete=False) as file:
        file.write("atomic")
    shutil.move(file.name, "atomic.txt")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        with tarfile.open(folder + "/a.tar", "w") as archive, gzip.open(folder + "/a.gz", "wt") as packed:
            archive.add("moved")
        print(sorted(os.listdir(folder)))
    with sqlite3.connect("results.db") as database:
        database.execute("create table result (loss)")
    os.remove("results.db")
    os.system("rm -rf shell && mkdir -p shell/new && cp log.txt shell/new && mv shell/new shell/last")
    os.system("ln -s shell newest && ln -sfn shell/last newest")
    os.system("mkdir -m 755 -p made && cp -Rpn second.txt made/log.txt; touch -r log.txt made/stamp.txt")
    if sys.platform == "linux":
        os.system("cp -n --target-directory=made log.txt short.txt; mkdir empty; mv -T made empty")
        os.system("ln -sr -t empty second.txt")
    print(os.path.exists("755"))
    print(os.readlink("newest"), subprocess.run(["ls"], cwd="shell/last", capture_output=True).stdout)
    sys.dont_write_bytecode, sys.path[0] = True, ""
    Path("shell/last/settings.py").write_text("rate = 3")
    importlib.invalidate_caches()
    loader = importlib.machinery.SourceFileLoader("by_path", "shell/last/settings.py")
    exec(loader.get_code("by_path"))
    print(rate, importlib.import_module("shell.last.settings").rate, runpy.run_path("shell/last/settings.py")["rate"])
    subprocess.run([sys.executable, "-c", "open('child.txt', 'w').write(open('log.txt').read())"], check=True)
    print(sorted(glob.glob("**/*.txt", recursive=True)), os.stat("short.txt").st_mode, os.access("old", os.R_OK))
    print(sorted((str(path), path.read_text()) for path in Path().rglob("*") if path.is_file()))
"""

LIBRARIES = """
    import numpy, torch
    from safetensors.torch import load_file, save_file
    from torch.utils.tensorboard import SummaryWriter
    import os, tokenizers, wandb

    print(wandb.init(mode="online"), os.environ["TMPDIR"].endswith("/t"))
    tokenizers.Tokenizer(tokenizers.models.BPE()).save("second.txt")
    tokenizers.Tokenizer.from_file("second.txt")
    torch.save(torch.ones(2), "out/model.pt")
    print(torch.load("out/model.pt"), torch.load("out/model.pt", mmap=True))
    save_file({"w": torch.ones(3)}, "first.txt")
    print(load_file("first.txt"))
    numpy.save("out/array.npy", numpy.arange(3))
    print(numpy.load("out/array.npy", mmap_mode="r"))
    with SummaryWriter("board") as board:
        board.add_scalar("loss", 1.0)
    fork = {"multiprocessing_context": "fork"}
    print(len(os.listdir("board")), list(torch.utils.data.DataLoader(range(2), num_workers=1, **fork)))
"""


@pytest.fixture
def work(tmp_path):
    project = Project(tmp_path / "work")
    names = "log first second short linked target old/a old/sub/c out/deep/old kept/gone kept/stays shell/old"
    for name in names.split():
        project.write(f"{name}.txt", f"the user's {name}")
    project.write("out/model.pt", "weeks of training")
    project.write("train.log", "an earlier log")
    (project.folder / "link.txt").symlink_to("target.txt")
    return project


@pytest.mark.parametrize("level", LEVELS)
def test_script_sees_its_own_changes_and_the_user_sees_none(work, tmp_path, level):
    script = Project(tmp_path).write("script.py", PLAIN_PYTHON)
    plain = Project(shutil.copytree(work.folder, tmp_path / "plain", symlinks=True))
    before = contents(work.folder)
    assert in_trial(level, work, PYTHON, script) == plain.python(script).stdout.splitlines()
    assert contents(work.folder) == before


def test_libraries_that_write_from_native_code(work):
    work.write("script.py", LIBRARIES)
    work.write("wandb.py", "def init(mode): return mode")
    before = contents(work.folder)
    assert in_trial(REFUSING, work, *WITHOUT_CHECK, "script.py") == [
        "disabled True",
        "tensor([1., 1.]) tensor([1., 1.])",
        "{'w': tensor([1., 1., 1.])}",
        "[0 1 2]",
        "1 [tensor([0]), tensor([1])]",
    ]
    assert contents(work.folder) == before


def test_kernel_refuses_what_the_overlay_cannot_see(work):
    before = contents(work.folder)
    code = "import os; print(os.system('exec 2> /dev/null; echo lost > log.txt') != 0)"
    assert in_trial(REFUSING, work, PYTHON, "-c", code) == ["True"]
    assert contents(work.folder) == before


def test_data_workers_have_room_for_their_sockets_under_a_long_tmpdir(project):
    script = """
        import torch
        model = torch.nn.Linear(1, 1)
        if __name__ == "__main__":
            for batch in torch.utils.data.DataLoader(torch.ones(4, 1), num_workers=1, timeout=60):
                model(batch).sum().backward()
    """
    long = project.write("x" * 60 + "/train.py", script).parent
    assert project.json("check", "--json", long / "train.py", env={"TMPDIR": str(long)})["ready"]


@pytest.fixture(scope="module")
def library_cases(tmp_path_factory):
    """The script, a folder prepared for it, and what it prints without protection."""
    for name in ("datasets", "pandas", "pyarrow"):
        if subprocess.run([PYTHON, "-c", f"import importlib.util as u; u.find_spec('{name}').name"]).returncode:
            pytest.skip(f"{name} is not installed")
    script, folder = Path(__file__).with_name("library_cases.py"), tmp_path_factory.mktemp("libraries")
    plain = Project(tmp_path_factory.mktemp("plain"))
    printed = plain.python(script, "setup", folder / "work", env={"HF_HOME": str(folder / "hf")}).stdout
    return script, Project(folder / "work"), printed.splitlines()


@pytest.mark.parametrize(
    "level",
    [level if level in ("mounts", REFUSING) else pytest.param(level, marks=pytest.mark.long) for level in LEVELS],
)
def test_datasets_parquet_memory_maps_and_databases_work(library_cases, tmp_path, level):
    script, work, expected = library_cases
    before = contents(work.folder)
    printed = in_trial(level, work, *WITHOUT_CHECK, script, "again", env={"HF_HOME": str(tmp_path)})
    assert [line for line in printed if line.startswith("case")] == expected
    assert len(expected) > 10 and contents(work.folder) == before


LARGE_FILES = """
    import os, subprocess, numpy

    def megabytes_copied():
        said = subprocess.run(["du", "-sk", os.environ["TORCHPULSE_SANDBOX"]], capture_output=True).stdout
        return int(said.split()[0]) // 16384 * 16

    print(numpy.memmap("sparse.bin", "u1")[-1], megabytes_copied())
    rows = numpy.memmap("dense.bin", "u1", offset=5000).reshape(-1, 8)
    print(rows[-1, -1], rows.flags.writeable, rows.mode, megabytes_copied())
    view = numpy.asarray(rows)
    view[0, 0] = 7
    rows[0, 1] = 8
    view[0, 2] = 9
    print(numpy.fromfile("dense.bin", "u1", 4, offset=5000), megabytes_copied())
"""


@pytest.mark.parametrize("level", [*MOUNTS[:1], REFUSING])
def test_a_large_file_that_is_only_read_takes_no_room(project, level):
    with open(project.folder / "sparse.bin", "wb") as sparse, open(project.folder / "dense.bin", "wb") as dense:
        sparse.truncate(600 << 20)
        for _ in range(256):
            dense.write(b"\1" * (1 << 20))
    if os.stat(sparse.name).st_blocks > 100 or os.stat(dense.name).st_blocks < 256 * 2048:
        pytest.skip("this file system has no holes, or compresses")
    lines = in_trial(level, project, PYTHON, project.write("script.py", LARGE_FILES))
    with open(dense.name, "rb") as file:
        assert file.read(6000) == b"\1" * 6000
    os.remove(dense.name)
    assert lines == ["0 0", "1 True r+ 0", "[7 8 9 1] 256"]

"""What ordinary scripts do with files through libraries. Each case prints a line.

`setup COPY` first prepares the working folder and copies it. `again` runs in such a copy.
"""

import os
import shelve
import sqlite3
import subprocess
import sys
import tempfile
import warnings

import datasets
import numpy
import pandas
import pyarrow.parquet
import torch
import torch.package

LEAVES_A_WAL = """
import os, sqlite3
database = sqlite3.connect("wal.db")
database.executescript("pragma journal_mode=wal; create table t(x); insert into t values(1)")
os._exit(0)
"""


def setup():
    datasets.Dataset.from_dict({"x": list(range(50))}).save_to_disk("ds")
    pandas.DataFrame({"a": [1]}).to_parquet("old.parquet")
    for name in ("bank.bin", "map.bin", "model.pt2", "package.zip", "child.txt", "keep.txt"):
        numpy.zeros(16, "f").tofile(name)
    numpy.ones(1 << 22, "f").tofile("tokens.bin")
    with shelve.open("shelf") as shelf:
        shelf["a"] = 1
    subprocess.run([sys.executable, "-c", LEAVES_A_WAL], check=True)


def datasets_map():
    return datasets.load_from_disk("ds").map(lambda row: {"y": row["x"] + 1})[3]


def datasets_split():
    return len(datasets.load_from_disk("ds").train_test_split(0.2)["train"])


def datasets_own_cache():
    with open("new.csv", "w") as file:
        file.write("a\n1\n")
    return datasets.Dataset.from_csv("new.csv", cache_dir="cache")[0]


def datasets_saved():
    datasets.Dataset.from_dict({"x": [7]}).save_to_disk("saved")
    return datasets.load_from_disk("saved")[0]


def parquet():
    pandas.DataFrame({"a": [1, 2]}).to_parquet("old.parquet")
    pyarrow.parquet.write_table(pyarrow.table({"a": [1, 2, 3]}), "new.parquet")
    return len(pandas.read_parquet("old.parquet")), len(pyarrow.parquet.read_table("new.parquet"))


def parquet_in_partitions():
    pandas.DataFrame({"a": [1, 2], "b": [3, 4]}).to_parquet("parts", partition_cols=["a"])
    return sorted(pandas.read_parquet("parts")["b"])


def feather():
    pandas.DataFrame({"a": [1, 2]}).to_feather("new.feather")
    return len(pandas.read_feather("new.feather"))


def native_read_from_a_new_folder():
    os.makedirs("outputs/1")
    os.chdir("outputs/1")
    try:
        return pyarrow.parquet.read_table("../../old.parquet").num_columns
    finally:
        os.chdir("../..")


def native_write_to_a_temporary_folder():
    with tempfile.TemporaryDirectory() as folder:
        pandas.DataFrame({"a": [1]}).to_parquet(folder + "/a.parquet")
        return len(pandas.read_parquet(folder + "/a.parquet"))


def shared_tensor():
    torch.from_file("bank.bin", shared=True, size=16).add_(1)
    return float(numpy.fromfile("bank.bin", "f")[0])


def memory_map():
    rows = numpy.memmap("map.bin", "f")
    rows += 1
    rows.flush()
    return float(numpy.fromfile("map.bin", "f")[0])


class Tokens(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return float(numpy.memmap("tokens.bin", "f").sum())


def memory_map_in_workers():
    return list(torch.utils.data.DataLoader(Tokens(), None, num_workers=4, multiprocessing_context="fork"))


def exported():
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(2),)), "model.pt2")
    return torch.export.load("model.pt2").module()(torch.ones(2))


def package():
    with torch.package.PackageExporter("package.zip") as exporter:
        exporter.save_text("a", "b", "text")
    return torch.package.PackageImporter("package.zip").load_text("a", "b")


def shelf():
    with shelve.open("shelf") as values:
        values["a"] += 1
        return values["a"]


def unmerged_wal():
    return sqlite3.connect("wal.db").execute("select * from t").fetchall()


def child_with_its_own_environment():
    subprocess.run([sys.executable, "-c", "open('child.txt', 'w').write('new')"], env={"PYTHONPATH": "."}, check=True)
    return os.path.getsize("child.txt")


def shell_with_its_own_environment():
    subprocess.run("PYTHONPATH=. rm keep.txt", shell=True, check=True)
    return os.path.exists("keep.txt")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    datasets.disable_progress_bars()
    cases = [value for value in list(globals().values()) if type(value) is type(setup) and value is not setup]
    if sys.argv[1] == "setup":
        setup()
        subprocess.run(["cp", "-R", ".", sys.argv[2]], check=True)
    for case in cases:
        print("case", case.__name__, case(), flush=True)

"""Compiles the simulated Mac's two libraries, once for each version of their sources and of PyTorch."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CACHE = ROOT / "build/simulated-mac"
STAND_IN = ROOT / "tests/cpp/apple/stand_in"
APPLE_PATHS = ROOT / "src/base/apple_paths.h"
SENSOR_SOURCES = [
    STAND_IN / f"{name}.cpp" for name in "objects activity core_foundation iokit ioreport system metal".split()
]
OLDEST_TORCH = (2, 16)


class Failure(Exception):
    """Its text names the cause and the remedy."""


def _torch_folder() -> Path:
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        raise Failure(f"{sys.executable} has no PyTorch. Run scripts/test once, or name a Python in TORCHPULSE_PYTHON.")
    folder = Path(spec.origin).parent
    version = re.search(r"__version__ = '((\d+)\.(\d+).*)'", (folder / "version.py").read_text())
    if version and (int(version[2]), int(version[3])) < OLDEST_TORCH:
        raise Failure(f"PyTorch {version[1]} is too old for it. Run: {sys.executable} -m pip install --upgrade torch")
    return folder


def _kernel_lists(torch: Path) -> dict[str, list[str]]:
    """What this release has on a Mac, by its own table of kernels."""
    table = (torch.parent / "torchgen/packaged/ATen/native/native_functions.yaml").read_text()
    missing, whole = [], ["convolution", "convolution_backward"]
    for entry in table.split("\n- func: ")[1:]:
        name = entry.split("(")[0]
        keys = {key for line in re.findall(r"^    ([\w, ]+):", entry, re.M) for key in line.replace(",", " ").split()}
        generic = any(key.startswith("CompositeExplicit") for key in keys)
        if "MPS" in keys and generic:
            whole.append(name)
        elif keys and not generic and not keys & {"MPS", "CompositeImplicitAutograd"}:
            if "structured_delegate" not in entry:
                missing.append(name if "." in name else name + ".")
    return {"missing": missing, "whole": whole}


def _command(unit: Path, flags: list[str]) -> list[str]:
    includes = [f"-I{folder}" for folder in (ROOT / "src", ROOT / "tests/cpp", HERE, ROOT)]
    return [os.environ.get("CXX", "c++"), "-std=c++20", "-fPIC", *includes, *flags, str(unit)]


def _compile(sources: list[Path], library: Path, flags: list[str], libraries: list[str]) -> None:
    """As one unit, since PyTorch's headers take most of the time."""
    unit = library.with_suffix(".cpp")
    unit.write_text("".join(f'#include "{source.relative_to(ROOT)}"\n' for source in sources))
    words = _command(unit, flags)
    if not shutil.which(words[0]):
        raise Failure(f"there is no compiler called {words[0]}. Install g++, or name a C++20 compiler in CXX.")
    result = subprocess.run([*words, "-shared", "-o", library, *libraries], capture_output=True, text=True)
    if result.returncode != 0:
        raise Failure(f"{library.name} does not compile. Fix its sources, or try another CXX.\n{result.stderr[:6000]}")


def _cached(name: str, inputs: list[Path], make) -> Path:
    """The folder that `make` has filled from these inputs. Of several callers at once, one makes it."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in [Path(__file__), *inputs]))
    folder = CACHE / f"{name}-{digest.hexdigest()[:12]}"
    if not (folder / "done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "done").exists():
                print(f"simulated-mac: compiling the {name}, once", file=sys.stderr)
                make(folder)
                (folder / "done").touch()
    return folder


def sensors() -> Path:
    """The folder for TORCHPULSE_APPLE_ROOT. The C++ tests' copy of the library may need a sanitizer's runtime."""

    def make(folder: Path) -> None:
        _compile(SENSOR_SOURCES, folder / "sensors.so", [], ["-pthread"])
        for path in re.findall(r'Path = "/(.+)"', APPLE_PATHS.read_text()):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).unlink(missing_ok=True)
            (folder / path).symlink_to(folder / "sensors.so")

    return _cached("sensors", [*SENSOR_SOURCES, *sorted(STAND_IN.glob("*.h")), APPLE_PATHS], make)


def _device_flags(torch: Path) -> list[str]:
    return ["-Og", "-DNDEBUG", "-fvisibility=hidden", "-isystem", f"{torch}/include"]


def device() -> Path:
    """The folder with device.so and kernels.json."""
    torch = _torch_folder()

    def make(folder: Path) -> None:
        libraries = [f"-L{torch}/lib", "-ltorch_cpu", "-lc10", "-pthread"]
        _compile(sorted(HERE.glob("device/*.cpp")), folder / "device.so", _device_flags(torch), libraries)
        (folder / "kernels.json").write_text(json.dumps(_kernel_lists(torch)))

    headers = [STAND_IN / "ledger.h", STAND_IN / "metal.h", APPLE_PATHS, ROOT / "src/base/clock.h"]
    return _cached("device", [*sorted(HERE.glob("device/*")), *headers, torch / "version.py"], make)


def describe_device() -> Path:
    """The folder of a compile_commands.json, for the linters."""
    folder = device()
    unit = folder / "device.cpp"
    entry = {"directory": str(folder), "file": str(unit), "arguments": _command(unit, _device_flags(_torch_folder()))}
    (folder / "compile_commands.json").write_text(json.dumps([entry]))
    return folder

"""PyTorch's real wheels for macOS, read as files: nothing in them is run."""

import functools
import importlib.util
import os
import re
import struct
import subprocess
import sys
import zipfile
from array import array
from pathlib import Path

import pytest
from conftest import ROOT

CACHE = Path(os.environ.get("TORCHPULSE_MAC_WHEELS") or ROOT / "build" / "mac-wheels")
YAML = "torchgen/packaged/ATen/native/native_functions.yaml"


def fetch(release, cache=CACHE):
    """The wheel of a release such as (2, 1). Without one the test skips, or fails where CI is set."""
    name = "{}.{}".format(*release)
    pattern = f"torch-{name}.*-macosx_*_arm64.whl"
    if not any(cache.glob(pattern)):
        words = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--dest", cache]
        words += ["--platform", "macosx_14_0_arm64", "--python-version", "3.11", f"torch=={name}.*"]
        result = subprocess.run(words, capture_output=True, text=True)
        if result.returncode:
            reason = f"NO MACOS WHEEL of PyTorch {name}: {result.stderr.strip()[-300:]}"
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return max(cache.glob(pattern))


def _section(library, segment, name):
    """The address, file offset and size of a Mach-O section, whose header starts with these two names."""
    header = library.index(name.ljust(16, b"\0") + segment.ljust(16, b"\0"))
    address, size, offset = struct.unpack_from("<QQI", library, header + 32)
    return address, offset, size


class Wheel:
    def __init__(self, release):
        self.release = release
        self.zip = zipfile.ZipFile(fetch(release))
        self.files = set(self.zip.namelist())
        self.bindings = self.zip.read("torch/lib/libtorch_python.dylib")
        self.binding_strings = self._strings_of("torch_python")
        self.strings = self.binding_strings + self._strings_of("torch_cpu") + self._strings_of("c10")
        self.source = functools.cache(self._source)

    def _strings_of(self, library):
        with self.zip.open(f"torch/lib/lib{library}.dylib") as file:
            _, offset, size = _section(file.read(1 << 14), b"__TEXT", b"__cstring")
            file.seek(offset)
            return b"\0" + file.read(size)

    @functools.cached_property
    def python(self):
        names = sorted(name for name in self.files if re.fullmatch(r"torch/(?!testing|_vendor|onnx).*\.py", name))
        return b"\n".join(map(self.zip.read, names))

    def has_word(self, name):
        # With the name first, the search is fast.
        return self.is_built_in(name) or bool(re.search(rf"{name}\b(?<!\w{name})".encode(), self.python))

    def _source(self, module):
        path = module.replace(".", "/")
        found = self.files & {f"{path}.py", f"{path}/__init__.py"}
        return self.zip.read(found.pop()).decode() if found else None

    def is_built_in(self, name):
        return b"\0" + name.encode() + b"\0" in self.binding_strings

    def has(self, path):
        """For a dotted path. The name after the last module is looked for there; any further one, anywhere."""
        parts = path.split(".")
        length = max(count for count in range(1, len(parts) + 1) if self.source(".".join(parts[:count])) is not None)
        module, names = ".".join(parts[:length]), parts[length:]
        if not names:
            return True
        if names[0] == "_C":
            return all(map(self.is_built_in, names[1:]))
        return self._module_has(module, names[0]) and all(map(self.has_word, names[1:]))

    def _module_has(self, module, name):
        if module == "torch._C":
            return self.is_built_in(name)
        if not module.startswith("torch"):
            return module in sys.stdlib_module_names and hasattr(importlib.import_module(module), name)
        source = self.source(module) or ""
        starred = re.findall(r"from ([\w.]+) import \*", source)
        return bool(re.search(rf"\b{name}\b", source)) or any(
            self._module_has(importlib.util.resolve_name(other, module), name) for other in starred
        )

    def says(self, message):
        """Whether its native code holds the text. PyTorch joins some messages from two strings."""
        text = message.encode()
        cuts = [cut + 1 for cut in range(8, len(text) - 8) if text[cut] == ord(" ")]
        return text in self.strings or any(
            text[:cut] + b"\0" in self.strings and b"\0" + text[cut:] in self.strings for cut in cuts
        )

    def has_writable_method(self, name):
        """Whether a PyMethodDef of this name lies in writable memory, where the probe can replace its function."""
        address, offset, size = _section(self.bindings, b"__TEXT", b"__cstring")
        at = self.bindings.find(b"\0" + name.encode() + b"\0", offset, offset + size)
        _, data, size = _section(self.bindings, b"__DATA", b"__data")
        # The loader keeps its own bits in the upper part of a pointer.
        words = [word & (1 << 36) - 1 for word in array("Q", self.bindings[data : data + size // 8 * 8])]
        code, _, code_size = _section(self.bindings, b"__TEXT", b"__text")
        pairs = zip(words, words[1:], strict=False)
        return at >= 0 and any(a == address + at + 1 - offset and code <= b < code + code_size for a, b in pairs)


wheel = functools.lru_cache(maxsize=2)(Wheel)

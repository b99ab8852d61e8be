"""Every name and message that torchpulse relies on is in PyTorch's real wheels for macOS."""

import importlib.metadata
import re
import shutil

import mac_wheels
import pytest
import reliance
from conftest import ROOT

OLDEST, NEWEST = reliance.constant(ROOT, "kOldestSupportedTorch"), reliance.constant(ROOT, "kNewestKnownTorch")
BETWEEN = [pytest.param((2, minor), marks=pytest.mark.long) for minor in range(OLDEST[1] + 1, NEWEST[1])]
each_release = pytest.mark.parametrize("release", [OLDEST, NEWEST], ids=str)

# What the source names, though no wheel for macOS need hold it.
FOR_CUDA = re.compile(r"_cuda_|CUDA|NVIDIA|STATUS_ALLOC_FAILED|error: out of memory")
OF_OTHER_LIBRARIES = {
    *("_SimpleCData", "_bootstrap_inner", "_callback", "_current_frames", "_default_context", "_exit", "_target"),
    *("_ipython_magic_output_can_be_silenced", "_mmap", "_rand", "_original_forward"),
    *("_filename_map", "_finalizer_registry", "_inheriting", "_on_", "_get_running_loop"),
}
SAID_BY_THE_SYSTEM = {"Cannot allocate memory", "std::bad_alloc", "signal: Killed", "SIGKILL", "MemoryError"}
SAID_BY_METAL = {"Insufficient Memory", "Impacting Interactivity", "GPU Hang", "GPU Timeout", "victim of GPU error"}
# What only one of the two releases has. The code that uses it tests the release, or another name.
ONLY_IN = {
    "torch.accelerator": NEWEST,
    "_accelerator_setAllocatorSettings": NEWEST,
    "torch.amp.is_autocast_available": NEWEST,
    **dict.fromkeys(["_SDPBackend", "torch._C._SDPBackend"], NEWEST),
    **dict.fromkeys(["_get_sdp_priority_order", "torch._C._get_sdp_priority_order"], NEWEST),
    **dict.fromkeys(["torch._C._storage_Use_Count", "torch.utils._pytree.tree_leaves"], NEWEST),
    "torch.get_autocast_dtype": NEWEST,
    "_is_fx_tracing_flag": OLDEST,
    "PYTORCH_MPS_FAST_MATH": NEWEST,
    "PYTORCH_MPS_PREFER_METAL": NEWEST,
    "MPS command buffer execution failed": NEWEST,
}
# These stay in the wheel after their limit is lifted: they serve other cases too, or nothing reaches them any more.
OUTLAST_THEIR_LIMIT = ("does not have support for that dtype.", "is not a DeviceAllocator.", "not support dropout.")


def is_for_a_mac(item):
    return not FOR_CUDA.search(item) and item not in OF_OTHER_LIBRARIES | SAID_BY_THE_SYSTEM | SAID_BY_METAL


def absent_names(paths, names, wheel):
    return {path for path in paths if not wheel.has(path)} | {name for name in names if not wheel.has_word(name)}


def missing(root, wheel):
    """The names and messages that the source under `root` relies on, and the wheel lacks."""
    texts = reliance.messages(root) | reliance.variables(root)
    absent = absent_names(reliance.paths(root)[0], reliance.private_names(root)[0], wheel)
    absent |= {text for text in texts if not wheel.says(text) and text.encode() not in wheel.python}
    absent |= {f"{name}()" for name in reliance.hooked_methods(root) if not wheel.has_writable_method(name)}
    return {item for item in absent if is_for_a_mac(item) and ONLY_IN.get(item, wheel.release) == wheel.release}


def wrong_limits(root, wheel):
    """The messages of check's tables that this wheel lacks while their limit holds, or has after it is lifted."""
    wrong = []
    for _, since, lifted, message in reliance.limits(root):
        holds = lifted is None or wheel.release < lifted
        if message and wheel.release >= since and (holds or not message.endswith(OUTLAST_THEIR_LIMIT)):
            wrong += [message] * ((message.encode() in wheel.strings) != holds)
    return wrong


@each_release
def test_every_name_and_message_is_there(release):
    assert missing(ROOT, mac_wheels.wheel(release)) == set(), "mend the code, or name it in a table at the top"


def test_every_name_that_the_code_asks_for_first_is_in_one_release():
    paths, names = reliance.paths(ROOT)[1], reliance.private_names(ROOT)[1]
    old, new = (absent_names(paths, names, mac_wheels.wheel(release)) for release in (OLDEST, NEWEST))
    assert set(filter(is_for_a_mac, old & new)) == set() and "torch.mps.recommended_max_memory" in old - new


def test_the_source_is_still_understood():
    (paths, optional), (names, _) = reliance.paths(ROOT), reliance.private_names(ROOT)
    assert {"torch._C._mps_deviceSynchronize", "torch.mps.driver_allocated_memory"} <= paths
    assert "torch.mps.recommended_max_memory" in optional and "_index_sampler" in names
    assert {"item", "to", "run_backward", "_mps_deviceSynchronize"} <= reliance.hooked_methods(ROOT)
    phrases = {"MPS backend out of memory", "is not currently implemented for the MPS device", "The operator '"}
    assert phrases <= reliance.messages(ROOT) and "PYTORCH_ENABLE_MPS_FALLBACK" in reliance.variables(ROOT)


def test_it_can_fail(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src")
    shutil.copytree(ROOT / "python", tmp_path / "python")
    edits = [
        ("python/torchpulse/_devices/mps.py", "mps.driver_allocated_memory", "mps.driver_reserved_memory"),
        ("python/torchpulse/_recorder/hooks.py", "_mps_deviceSynchronize", "_mps_synchronizeDevice"),
        # This one exists, but in a table that cannot be written.
        ("python/torchpulse/_recorder/hooks.py", '("nonzero", "read"', '("from_numpy", "read"'),
        ("src/probe/loader_hooks.cpp", '"_index_sampler"', '"_sampler_of_indices"'),
        ("src/analysis/rules/cpu_fallback.cpp", "is not currently implemented for", "is not yet implemented for"),
        ("src/check/kernel_limits.cpp", "only for Floating types", "only for floats"),
        ("src/check/habit_problems.cpp", '"share_memory", Release{2, 1}, std::nullopt', '"x", kAlways, Release{2, 2}'),
    ]
    for name, old, new in edits:
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
    wheel = mac_wheels.wheel(NEWEST)
    assert missing(tmp_path, wheel) == {
        "torch.mps.driver_reserved_memory",
        "torch._C._mps_synchronizeDevice",
        "_mps_synchronizeDevice",
        "_mps_synchronizeDevice()",
        "from_numpy()",
        "_sampler_of_indices",
        "is not yet implemented for the MPS device",
    }
    assert wrong_limits(tmp_path, wheel) == [
        "_share_filename_: only available on CPU",
        "Convolution is supported only for floats",
    ]


def test_checks_table_of_kernels_is_the_macs():
    """check reads the table of the installed PyTorch, whatever its system."""
    wheel, installed = mac_wheels.wheel(NEWEST), importlib.metadata.distribution("torch")
    table = wheel.zip.read(mac_wheels.YAML).decode()
    operators = {name for names, *_ in reliance.limits(ROOT, "kLimits") for name in names.split()}
    assert {name for name in operators if not re.search(rf"- func: {name}_?[.(]", table)} == set()
    if f"torch-{installed.version.partition('+')[0]}-" not in wheel.zip.filename:
        pytest.skip(f"the installed PyTorch, {installed.version}, is not the newest that check knows")
    assert installed.locate_file(mac_wheels.YAML).read_text() == table


@pytest.mark.parametrize("release", [OLDEST, NEWEST, *BETWEEN], ids=str)
def test_limits_hold_in_the_releases_that_we_name(release):
    wheel = mac_wheels.wheel(release)
    assert mac_wheels.YAML in wheel.files and wrong_limits(ROOT, wheel) == []
    said = re.search(rb"The MPS backend is supported on [mM]acOS ([\d.]+)\+", wheel.strings)[1].decode()
    # The message of 2.5 still names the version that 2.4 needed.
    assert reliance.release_in(said) == reliance.oldest_macos(ROOT, (2, 4) if release == (2, 5) else release)


@pytest.mark.parametrize("ci, outcome", [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_without_a_wheel_it_skips_but_fails_in_ci(tmp_path, monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="NO MACOS WHEEL") as raised:
        mac_wheels.fetch(OLDEST, tmp_path)
    assert raised.type is outcome

"""The examples fit the smallest Mac, an M1 with 8 GB, and show their faults there: by counted bytes and FLOPs."""

import json
import re
from pathlib import Path

import pytest
from conftest import EXAMPLES, ROOT, Project

# Published matrix products under PyTorch: 1.4 TFLOP/s in float32 on an M1, and about half that rate in bfloat16.
FLOPS_PER_S, HALF_FLOPS_PER_S, BYTES_PER_S = 1.4e12, 0.7e12, 68e9
LAUNCH_S, READ_S, SAVED_BYTES_PER_S = 15e-6, 300e-6, 1.5e9
# Half of Metal's working set on such a Mac. The rest is for the allocator's cache and for other programs.
MOST_BYTES = 8e9 / 3


@pytest.fixture(scope="module")
def costs(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("examples"))
    return json.loads(project.python(Path(__file__).with_name("example_costs.py")).stdout)


def gpu_s(cost):
    """Of one step, with no overlap of arithmetic and memory traffic."""
    return cost["flops"] / FLOPS_PER_S + cost["half_flops"] / HALF_FLOPS_PER_S + cost["moved_bytes"] / BYTES_PER_S


def test_every_example_fits_the_memory_and_a_minute(costs):
    demo = re.search(r"examples/(\w+\.py)", (ROOT / "scripts/demo").read_text())[1]
    assert demo in costs
    assert set(costs) == {path.name for path in EXAMPLES.glob("*.py")} - {"common.py", "language_model.py"}
    for name, cost in costs.items():
        assert 0 < cost["peak_bytes"] + cost["steps"] * cost["leaked_bytes"] < MOST_BYTES, name
        assert 0 < cost["steps"] * gpu_s(cost) < 60, name


def test_each_fault_is_large_enough_for_a_warning(costs):
    assert [name for name, cost in costs.items() if cost["leaked_bytes"]] == ["leak.py"]
    assert costs["leak.py"]["leaked_bytes"] * costs["leak.py"]["steps"] > 2**30
    assert costs["chatty.py"]["reads"] * READ_S > 0.5 * gpu_s(costs["chatty.py"])
    # Weights and the optimizer's two moments are saved every fifth step. Gradients are not.
    saving = costs["checkpoints.py"]
    assert 0.75 * saving["kept_bytes"] / SAVED_BYTES_PER_S > 0.25 * 5 * gpu_s(saving)
    # A batch of images takes 4.9 million normal random numbers, at 5 ns or more each.
    assert gpu_s(costs["images.py"]) < 64 * 3 * 160 * 160 * 5e-9
    for name in ("polyfit.py", "small_batch.py"):
        assert gpu_s(costs[name]) < 0.5 * costs[name]["operators"] * LAUNCH_S, name
    # Python keeps even a GPU busy that is twenty times as fast.
    for name in ("healthy.py", "full_precision.py", "leak.py"):
        assert gpu_s(costs[name]) / 20 > costs[name]["operators"] * LAUNCH_S, name

"""What fills the memory at its peak, on the CPU and the simulated Mac, and that a close look does no harm."""

import json
import sys
from pathlib import Path

import pytest
from conftest import Project
from simulated import on_simulated_mac
from training.checks import notes_of

SCRIPT = Path(__file__).with_name("memory_cases.py")
# Of known_sizes(), in elements of four bytes.
BATCH, FROZEN, TRAINABLE = 2048, 64 * 128, 128 * 512 + 512 * 4
# The peak is in the Tanh's backward pass, which has its output and two gradients, while the ReLU's output is kept.
OF_TANH, OF_RELU = BATCH * 512, BATCH * 128


def with_cases(project, device):
    # glibc then overwrites what is freed, so that a look which touches it crashes.
    result = project.python(SCRIPT, device, env={"MALLOC_PERTURB_": "165"})
    project.facts, project.stderr = json.loads(result.stdout), result.stderr
    return project


@pytest.fixture(scope="module")
def cpu(tmp_path_factory):
    return with_cases(Project(tmp_path_factory.mktemp("cpu")), "cpu")


@pytest.fixture(scope="module")
def mac(tmp_path_factory):
    settings = {"memory": "64MiB", "gflops": 1000, "bandwidth": 1000, "cpu_slowdown": 1}
    return with_cases(on_simulated_mac(Project(tmp_path_factory.mktemp("mac")), **settings), "mps")


def line_at(location):
    return SCRIPT.read_text().splitlines()[location["line"] - 1].strip()


def check_was_looked_at(project, run):
    assert project.report(run)["memory"]["at_peak"]["activations_bytes"] > 0
    assert not notes_of(project, run, "hook-failed")


@pytest.mark.parametrize("device", ["cpu", "mac"])
def test_the_peak_is_split_into_its_known_parts(request, device):
    peak = request.getfixturevalue(device).report("sizes")["memory"]["at_peak"]
    assert (peak["trainable_parameters"], peak["frozen_parameters"]) == (TRAINABLE, FROZEN)
    assert (peak["weights_bytes"], peak["gradients_bytes"]) == (4 * (TRAINABLE + FROZEN), 4 * TRAINABLE)
    assert peak["optimizer_bytes"] == pytest.approx(2 * 4 * TRAINABLE, abs=8)  # and two counts of steps
    assert peak["activations_bytes"] == pytest.approx(4 * (3 * OF_TANH + OF_RELU), rel=0.01)
    assert peak["other_bytes"] == pytest.approx(4 * BATCH * 64, rel=0.05)

    line, layer = peak["lines"][0], peak["layers"][0]
    assert line_at(line["location"]) == "loss = model(inputs).sum()"
    assert (layer["name"], layer["class"], layer["bytes"]) == ("Sequential.3", "Tanh", 4 * 2 * OF_TANH)


def test_blocks_with_numbered_names_are_summed_and_single_layers_are_not(cpu):
    names = {layer["name"] for layer in cpu.report("named-blocks")["memory"]["at_peak"]["layers"]}
    assert {"Sequential.body.layer_*.1", "Sequential.head.act1", "Sequential.head.act2"} <= names


def test_on_the_mac_the_parts_add_up_to_the_allocators_figures(mac):
    peak, truth = mac.report("sizes")["memory"]["at_peak"], mac.machine.accounts()[0]
    tensors = sum(peak[f"{part}_bytes"] for part in ("weights", "gradients", "optimizer", "activations", "other"))
    assert tensors == pytest.approx(truth.peak_allocated_bytes, rel=0.01)
    assert tensors + peak["cached_bytes"] == pytest.approx(truth.driver_bytes, rel=0.01)


def test_the_largest_batch_runs_and_a_quarter_more_does_not(mac):
    memory = mac.report("sizes")["memory"]
    assert memory["limit_bytes"] == pytest.approx(1.7 * 48 * 2**20, abs=1)
    assert BATCH < memory["advised_batch"] < memory["largest_batch"]
    assert mac.facts["fits"] == [True, False]


def test_state_that_comes_after_the_first_look_is_in_the_split(mac):
    peak = mac.report("unfreezing")["memory"]["at_peak"]
    assert peak["frozen_parameters"] == 0
    assert peak["optimizer_bytes"] == pytest.approx(2 * 4 * 513 * 512, abs=8)


def test_an_evaluations_peak_does_not_lower_the_largest_batch(mac):
    small, large = (mac.report(f"evaluation-{rows}")["memory"] for rows in (256, 8192))
    assert large["at_peak"]["activations_bytes"] > 15 * 2**20 > 4 * small["at_peak"]["activations_bytes"]
    assert large["largest_batch"] == pytest.approx(small["largest_batch"], rel=0.1)


def test_a_look_keeps_no_tensor_alive(cpu):
    check_was_looked_at(cpu, "survivors")
    assert cpu.facts["survivors"] == []
    assert cpu.facts["abandoned_model"] == [False, False]


@pytest.mark.skipif(sys.platform != "linux", reason="it is glibc's heap that small leftovers split up")
def test_a_look_lets_the_heap_use_the_room_of_freed_tensors_again(cpu):
    assert cpu.report("heap")["memory"]["at_peak"]["other_bytes"] >= 2**20
    assert cpu.facts["heap_growth"] < 50


def test_a_look_changes_no_bit_of_the_results(cpu):
    check_was_looked_at(cpu, "varied")
    assert cpu.facts["varied"] == cpu.facts["plain"]


def test_a_look_that_begins_and_ends_inside_a_backward_pass_draws_no_warning_from_pytorch(cpu):
    assert cpu.report("in-backward")["steps"]["source"] == "explicit"
    assert "record_function.cpp" not in cpu.stderr


def test_validation_that_keeps_its_graphs_is_found_and_one_under_no_grad_is_not(cpu):
    def found(run):
        return [finding for finding in cpu.report(run)["findings"] if finding["id"] == "graph-kept"]

    (finding,) = found("with-gradients")
    assert finding["severity"] == "warning" and line_at(finding["location"]).endswith("# validates")
    assert "torch.no_grad()" in finding["advice"]
    assert found("no-grad") == []


def test_a_look_leaves_odd_tensors_as_they_are(project):
    script, env = SCRIPT.with_name("odd_operators.py"), {"MALLOC_PERTURB_": "165"}
    assert project.torchpulse("run", script, env=env).stdout == project.python(script).stdout
    assert project.report()["memory"]["at_peak"]["activations_bytes"] >= 4 * 140_000

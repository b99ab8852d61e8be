"""`tune --fit`, and the settings that it uses."""

import json
from pathlib import Path

import pytest
from simulated import on_simulated_mac

CASES = Path(__file__).with_name("fit_cases.py")

# The activations take about 60 MiB, and the weights next to nothing.
TOO_BIG = """
    import torch
    from torch import nn

    class Residual(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, x):
            return x + self.inner(x)

    torch.manual_seed(0)
    blocks = (nn.Sequential(nn.Linear(8, 256), nn.GELU(), nn.Dropout(0.1), nn.Linear(256, 8)) for _ in range(16))
    model = nn.Sequential(*(Residual(block) for block in blocks)).to("mps")
    inputs = torch.randn(1024, 8, device="mps")
    for step in range(20):
        model.zero_grad()
        loss = model(inputs).square().mean()
        loss.backward()
        for weight in model.parameters():
            weight.data -= 0.01 * weight.grad
        print(loss.item())
"""


def check_recomputing(project, device):
    result = project.python(CASES, device)
    models = json.loads(result.stdout)
    assert [name for name, it in models.items() if not it["same"]] == []
    assert [name for name, it in models.items() if it["saves_less"]] == ["stateful", "flat", "global noise"]
    for reason in ("changes its input in place", "is passed an object", "has a hook"):
        assert reason in result.stderr


def test_recomputing_changes_no_number_and_no_state(project):
    check_recomputing(project, "cpu")


def test_nor_does_it_on_a_mac(simulated_mac):
    check_recomputing(simulated_mac, "mps")


def test_a_script_that_runs_out_of_memory_is_made_to_fit(project):
    mac = on_simulated_mac(project, memory="24MiB", gflops=50, cpu_slowdown=1)
    mac.write("train.py", TOO_BIG)
    assert "add --fit" in mac.torchpulse("tune", "train.py", status=2).stderr

    result = mac.json("tune", "--fit", "--skip", "precision,flush_cache_above", "--json", "train.py")
    assert result["trials"][0]["verdict"] == "out-of-memory"
    assert list(result["settings"]) == ["activation_checkpointing"]
    assert result["fit"]["fits"] and result["fit"]["peak_bytes"] <= result["fit"]["limit_bytes"] == 18 * 2**20
    assert result["guard"]["batch_parts"] > 1 and result["guard"]["steps"] >= 16 and result["guard"]["deviation"] == 0

    losses = mac.torchpulse("run", "--recipe", result["recipe"], "train.py").stdout.split()
    assert len(losses) == 20 and float(losses[-1]) < float(losses[0])
    assert mac.machine.accounts()[-1].driver_bytes <= 18 * 2**20


def test_if_nothing_fits_it_says_how_much_is_needed(project):
    mac = on_simulated_mac(project, gflops=50, cpu_slowdown=1)
    mac.write("train.py", TOO_BIG)
    words = ["--memory", "1MiB", "--only", "activation_checkpointing", "--out", "out", "train.py"]
    screen = mac.torchpulse("tune", *words, status=1).stdout
    result = json.loads((mac.folder / "out/tune.json").read_text())
    plain, lean = (trial["peak_memory_bytes"] for trial in result["trials"])
    assert not result["fit"]["fits"] and 2**20 < result["fit"]["needed_bytes"] == lean < plain / 3
    assert "No recipe makes it fit in 1.00 MiB" in screen and "The leanest trial needs" in screen
    assert not (mac.folder / "out/recipe.json").exists()


@pytest.mark.parametrize("size", ["8", "GiB", "-1GiB", "8 parsecs", "nanG"])
def test_a_bad_size_is_refused(project, size):
    assert "such as 8GiB" in project.torchpulse("tune", f"--memory={size}", "train.py", status=2).stderr


def test_the_cache_of_a_mac_is_flushed_above_its_size(simulated_mac):
    script = """
        import sys, torch, torchpulse
        torchpulse.apply({"flush_cache_above": 8})
        weight = torch.ones(1, device="mps", requires_grad=True)
        optimizer = torch.optim.SGD([weight], 0.1)
        for mebibytes in (2, 16):
            torch.ones(mebibytes << 18, device="mps")
            optimizer.step()
            print(torch.mps.driver_allocated_memory() >> 20)
    """
    small, large = map(int, simulated_mac.python(simulated_mac.write("train.py", script)).stdout.split())
    assert 2 <= small < 8 and large < 2


@pytest.mark.long
def test_the_trainer_takes_its_batch_in_parts_and_recomputes(project):
    script = """
        import json, sys, torch, torchpulse, transformers
        torchpulse.apply(json.loads(sys.argv[1]))
        torch.manual_seed(0)
        sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2, vocab_size=50)
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
        rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(50, (32, 8))]
        arguments = transformers.TrainingArguments("out", per_device_train_batch_size=8, report_to=[], max_steps=4)
        loss = transformers.Trainer(model, arguments, train_dataset=rows).train().training_loss
        print(json.dumps([loss, arguments.per_device_train_batch_size, model.is_gradient_checkpointing]))
    """
    recipes = ({"num_threads": 1}, {"micro_batches": 4, "activation_checkpointing": 100})
    runs = (project.python(project.write("train.py", script), json.dumps(recipe)) for recipe in recipes)
    plain, tuned = (json.loads(run.stdout.splitlines()[-1]) for run in runs)
    assert plain[1:] == [8, False] and tuned == [pytest.approx(plain[0], rel=1e-4), 2, True]

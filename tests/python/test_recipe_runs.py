"""A recipe over a whole run: what comes late, what the run says of it, and the plain PyTorch that does the same."""

import json
import re
from pathlib import Path

import pytest

HERE = Path(__file__).parent

# Together they hold every setting.
RECIPES = [
    {"precision": "bf16", "channels_last": True, "fused_optimizer": True, "num_threads": 2, "device": "cpu"},
    {"precision": "fp16"},
    {"precision": "tf32", "cudnn_benchmark": True, "autograd_multithreading": False},
    {"num_workers": 2, "prefetch_factor": 3, "persistent_workers": True, "pin_memory": False, "batch_size": 6},
]
COMPILING = {"compile": "default"}
# test_fit.py has these.
FITTING = {"activation_checkpointing": 50, "micro_batches": 2, "expandable_segments": True, "flush_cache_above": 1}
# test_requests.py has these.
INFERRING = {"static_cache": True, "inference_mode": True}
# tune_settings_cases.py and graph_cases.py have these.
CURES = dict.fromkeys(["gc_collect", "empty_cache", "detect_anomaly", "launch_blocking"], False) | {"max_threads": 8}
FOR_CUDA = {"cuda_graphs": True, "attention": "flash"}


def late_differences(project, settings, *uses):
    return json.loads(project.python(HERE / "late_use_cases.py", json.dumps(settings), *uses).stdout)


def test_late_uses_under_bf16(project):
    assert late_differences(project, {"precision": "bf16", "channels_last": True}) == {}


def test_late_uses_under_fp16(project):
    uses = ["input_gradient", "clipping_hooks", "checkpointing", "gradient_penalty", "two_backward_passes"]
    uses += ["quantising", "a_grad_scaler_of_the_scripts_own"]
    assert late_differences(project, {"precision": "fp16"}, *uses) == {}


def test_late_uses_with_a_fused_optimizer(project):
    uses = ["unfreezing", "a_change_of_layout", "a_checkpoint_of_the_optimizer"]
    assert late_differences(project, {"fused_optimizer": True}, *uses) == {}


@pytest.mark.long
def test_late_uses_of_a_compiled_model(project):
    assert late_differences(project, COMPILING) == {}


def resolve(project, settings):
    return project.json("tune", "--resolve", "-", input=json.dumps({"settings": settings}))


def check_printed_code(project, recipes):
    cases = [{"settings": settings, "code": resolve(project, settings)["code"]} for settings in recipes]
    project.write("cases.json", json.dumps(cases))
    result = project.python(HERE / "printed_code_case.py", "cases.json")
    assert "left out" not in result.stderr
    trained = json.loads(result.stdout)
    for settings, (with_recipe, with_code) in zip(recipes, trained["pairs"], strict=True):
        assert with_recipe != trained["plain"], settings
        assert with_code == with_recipe | {"weights": pytest.approx(with_recipe["weights"], rel=1e-5)}, settings


def test_the_printed_code_does_what_the_recipe_does(project):
    check_printed_code(project, RECIPES)


@pytest.mark.long
def test_the_printed_code_compiles_as_the_recipe_does(project):
    check_printed_code(project, [COMPILING])


def test_every_setting_is_tested_here_and_reports_its_state(project):
    refusal = project.torchpulse("tune", "--resolve", "-", input='{"settings": {"?": 1}}', status=2).stderr
    names = re.search("use (.*)", refusal)[1].split(", ")
    settings = {
        name: value
        for recipe in (*RECIPES, COMPILING, FITTING, INFERRING, CURES, FOR_CUDA)
        for name, value in recipe.items()
    }
    assert sorted(settings) == names

    project.write("recipe.json", json.dumps({"settings": settings}))
    project.write("idle.py", "import torch\ntorch.set_num_threads(1)")
    project.torchpulse("run", "--recipe", "recipe.json", "idle.py")
    statuses = {status["name"]: status for status in project.report()["recipe"]}
    assert sorted(statuses) == names
    assert not [
        name for name in names if statuses[name]["state"] == "unknown" or "know" in str(statuses[name]["reason"])
    ]
    assert statuses["cudnn_benchmark"]["state"] == "in-force" and statuses["num_threads"]["state"] == "partly"
    assert statuses["compile"]["state"] == statuses["num_workers"]["state"] == "left-out"


def test_the_run_says_what_was_in_force_and_why_not(project):
    settings = {"num_workers": 2, "fused_optimizer": True, "precision": "bf16", "channels_last": True}
    project.write("recipe.json", json.dumps({"settings": settings}))
    project.write(
        "train.py",
        """
        import torch

        class Cursor(torch.utils.data.Dataset):
            position = 0
            def __len__(self): return 40
            def __getitem__(self, _):
                self.position += 1
                return torch.ones(4)

        class Fresh(torch.utils.data.Dataset):
            def __len__(self): return 8
            def __getitem__(self, _): return torch.utils.data.get_worker_info() is not None

        class Loader(torch.utils.data.DataLoader):
            def __iter__(self): yield from self._get_iterator()

        if __name__ == "__main__":
            model = torch.nn.Linear(4, 1)
            optimizer = torch.optim.AdamW(model.parameters())
            dataset = Cursor()
            for batch in torch.utils.data.DataLoader(dataset, 2):
                optimizer.zero_grad()
                model(batch).sum().backward()
                optimizer.step()
            print(all(batch.all() for batch in Loader(Fresh(), 2)))
        """,
    )
    result = project.torchpulse("run", "--recipe", "recipe.json", "train.py")
    assert result.stdout == "True\n"
    report = project.report()
    assert [(status["name"], status["state"]) for status in report["recipe"]] == [
        ("channels_last", "left-out"),
        ("fused_optimizer", "in-force"),
        ("num_workers", "partly"),
        ("precision", "in-force"),
    ]
    assert report["recipe"][2]["reason"] == "in the loader of Cursor, dataset.position changes as samples are read"
    assert report["setup"]["optimizers"][0]["fused"] == 1 and report["setup"]["models"][0]["compiled"] == 0
    assert report["setup"]["loaders"][0]["num_workers"] == 0
    summary = " ".join(result.stderr.split())
    assert "channels_last=true (left out)" in summary and "num_workers=2 was only partly in force: in the" in summary


@pytest.mark.long
def test_tune_stores_no_secret_and_prints_seeds_for_the_workers(project):
    project.write(
        "train.py",
        """
        import random, sys, time, numpy, torch

        class Noise(torch.utils.data.Dataset):
            def __init__(self):
                self.rng, self.other = numpy.random.default_rng(0), random.Random(0)
            def __len__(self): return 120
            def __getitem__(self, _):
                time.sleep(0.02)
                return torch.tensor([self.rng.random(), self.other.random()], dtype=torch.float64)

        if __name__ == "__main__":
            print(sys.argv)
            model = torch.nn.Linear(2, 1)
            for batch in torch.utils.data.DataLoader(Noise(), 2):
                (0 * model(batch.float()) + 1).mean().backward()
                time.sleep(0.005)
        """,
    )
    words = ["--out", "tuned", "--html", "tune.html", "--only", "num_workers", "--budget", "150"]
    result = project.json("tune", "--json", *words, "train.py", "--token", "made-up-value")
    assert result["command"] == ["train.py", "--token", "***"]
    stored = [project.folder / "tune.html", *(path for path in project.folder.glob("tuned/**/*") if path.is_file())]
    assert len(stored) > 4 and not [path for path in stored if "made-up-value" in path.read_text()]

    code = "\n".join(result["code"]).replace("...", "Noise(), 2")
    head = "from train import *\nfrom torch.utils.data import DataLoader\n"
    project.write("plain.py", f"{head}{code}\nprint(len(torch.cat(list(loader)).unique()))")
    assert int(project.python("plain.py").stdout) == 240

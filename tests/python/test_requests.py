"""Requests and tokens, from real runs. tests/cpp/record/requests_test.cpp has the rules' edges and the times."""

import json
from pathlib import Path

import pytest
from training.checks import notes_of

CASES = Path(__file__).with_name("request_cases.py")
BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "inference.py"

# The count, the tokens that went in and came out, and what a request is.
REQUESTS = {
    "cached": (3, 36, 120, "one decoding loop of Decoder"),
    "from_one_token": (3, 6, 120, "one decoding loop of Decoder"),
    "uncached": (3, 20, 120, "one decoding loop of Decoder"),
    "tasks": (5, 40, 100, "one decoding loop of Decoder"),
    "texts_of_rising_length": (12, 90, None, "one call of Sequential"),
    "scoring": (12, 90, None, "one call of Decoder"),
    "denoising": (3, None, None, "one denoising loop of Denoiser"),
    "pipeline": (4, 64, None, "one round of calls of Embedding, Conv2d, ConvTranspose2d"),
    "server": (200, None, None, "one call of Sequential"),
    "server_on_the_main_thread": (200, None, None, "one call of Sequential"),
}
CACHE_BYTES = 2 * (7 + 19) * 16 * 4


def counts(report):
    requests = report["requests"]
    (kind,) = requests["kinds"]
    return requests["count"], requests["input_tokens"], requests["output_tokens"], kind["request"]


def test_requests_and_tokens_are_counted_exactly(project):
    project.env |= {"CUDA_VISIBLE_DEVICES": "", "TORCHPULSE_STALL_SECONDS": "1"}
    reports = {name: project.report(name) for name in json.loads(project.python(CASES, "cpu").stdout)}
    assert not [line for report in reports.values() for line in report["missing"] if "hook" in line]
    assert {name: counts(reports[name]) for name in REQUESTS} == REQUESTS
    assert reports["cached"]["requests"]["cache_bytes"] == CACHE_BYTES
    assert reports["uncached"]["requests"]["cache_bytes"] is None
    assert reports["teacher"]["requests"] is None
    for name in ("server", "server_on_the_main_thread"):
        assert reports[name]["findings"] == [] and not reports[name]["healthy"]
        assert reports[name]["requests"]["idle_s"] >= 1.6
    assert "one decoding loop of Decoder" in project.torchpulse("report", "cached").stdout

    project.torchpulse("report", "server", "--html", "page.html")
    page = (project.folder / "page.html").read_text()
    assert "one call of Sequential" in page and "Median latency" in page and "Median step" not in page
    project.torchpulse("export", "cached", "--to", "tensorboard", "--out", "board")
    (events,) = (project.folder / "board").iterdir()
    assert events.read_bytes().count(b"requests/first_token_ms") == 3

    for name in ("padded", "padded_keys", "padded_index"):
        tokens = reports[name]["tokens"]
        assert tokens["padding_share"] == 0.75, name
        assert tokens["per_s"] == pytest.approx(5 * reports[name]["steps"]["samples_per_s"]), name
    for name, is_packed in (("recurrent", True), ("padded", False)):
        assert bool(notes_of(project, name, "padding")[-1]["packed"]) == is_packed
    assert reports["unmasked"]["tokens"] is None
    comparison = project.json("compare", "padded", "packed", "--json")
    assert comparison["per"] == "token"
    assert any("5 real tokens in A and 80 in B" in caveat for caveat in comparison["caveats"])
    assert any(
        "not the same size" in line for line in project.json("compare", "unmasked", "packed", "--json")["caveats"]
    )


@pytest.mark.long
def test_generation_on_the_simulated_mac(simulated_mac):
    simulated_mac.python(CASES, "mps", "cached", "padded")
    report = simulated_mac.report("cached")
    assert report["device"]["type"] == "mps"
    assert counts(report) == REQUESTS["cached"]
    requests = report["requests"]
    assert requests["cache_bytes"] == CACHE_BYTES
    assert 0 < requests["first_token_ms"] < requests["median_ms"]
    assert not [finding for finding in report["findings"] if "Pad " in finding["advice"]]
    assert simulated_mac.report("padded")["tokens"]["padding_share"] == 0.75


@pytest.mark.long
def test_libraries_give_exact_counts_and_the_same_outputs(project):
    pytest.importorskip("transformers")
    pytest.importorskip("diffusers")
    rows = json.loads(project.python(BENCHMARK, "--json", "tiny-gpt2", "tiny-beams", "tiny-diffusion").stdout)
    for name, row in rows.items():
        assert row["same_outputs"], name
        assert row["counts"] == row["true_counts"], name
    assert rows["tiny-gpt2"]["cache_bytes"] == 2 * 2 * (24 + 15) * 32 * 4  # layers, keys and values, tokens, width


GENERATING = """
    import sys
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=99)).eval()
    for length, beams in ((4, 1), (3, 1), (4, 2)):
        output = model.generate(torch.ones(1, length).long(), max_new_tokens=5, do_sample=True, num_beams=beams)
        print(output.add_(0).tolist())
"""


@pytest.mark.long
def test_recipes_for_generate_keep_its_texts_and_step_aside(project):
    pytest.importorskip("transformers")
    script = project.write("generate.py", GENERATING)
    plain = project.python(script).stdout
    for name, reason in (("static_cache", "generate() was asked for beams, or for no cache"), ("inference_mode", None)):
        recipe = project.write(f"{name}.json", json.dumps({"schema": 1, "settings": {name: True}}))
        assert project.torchpulse("run", "--recipe", recipe, "--out", name, script).stdout == plain
        (status,) = project.report(name)["recipe"]
        assert status["state"] != "left-out" and status["reason"] == reason


ENDING_EARLY = """
    import contextlib
    import torch
    import torchpulse
    from transformers import BatchEncoding, GPT2Config, GPT2LMHeadModel

    def end_row_by_row(ids, scores):
        scores[:, 9] = torch.where(ids.shape[1] - 4 == 2 * torch.arange(len(ids)), 1e9, -1e9)
        return scores

    class Scorer(torch.nn.Linear):
        def forward(self, features):
            return BatchEncoding({"scores": super().forward(features["rows"])})

    torchpulse.apply({"inference_mode": True, "precision": "bf16"})
    model, kept = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=99)).eval(), []
    options = {"max_new_tokens": 6, "eos_token_id": 9, "pad_token_id": 9}
    for temperature in (1.0, 0.0, 0.0, 1.0):
        with contextlib.suppress(ValueError):
            more = {"do_sample": True, "temperature": temperature, "logits_processor": [end_row_by_row]}
            model.generate(torch.ones(4, 4).long(), **options, **more)
    for end in (None, torch.tensor([9])):
        model.generate(torch.ones(4, 4).long(), **options | {"eos_token_id": end}, logits_processor=[end_row_by_row])
    model.lm_head.register_forward_hook(lambda layer, inputs, output: kept.append(output))
    model.generate(torch.ones(1, 4).long(), min_new_tokens=6, **options)
    kept[0].detach().add_(1)
    with torch.no_grad():
        assert Scorer(4, 4)(BatchEncoding({"rows": torch.ones(2, 4)}))["scores"].dtype == torch.float32
"""


def test_generate_counts_real_tokens_and_errors_and_a_recipe_leaves_what_the_script_keeps(project):
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    project.torchpulse("run", project.write("generate.py", ENDING_EARLY))
    report = project.report()
    assert report["requests"]["output_tokens"] == 3 * (1 + 3 + 5 + 6) + 4 * 6 + 6
    assert report["requests"]["failed"] == 2 and report["findings"][0]["id"] == "requests-failing"


NEEDS_ITS_DIGITS = """
    import torch

    class Difference(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x + 1000) - super().forward(torch.full_like(x, 1000))

    model = Difference(256, 256).eval()
    with torch.no_grad():
        while True:
            model(torch.randn(64, 256))
"""


@pytest.mark.long
def test_tune_rejects_a_precision_that_moves_the_outputs(project):
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    result = project.json("tune", "--only", "precision", "--json", project.write("serve.py", NEEDS_ITS_DIGITS))
    (trial,) = (trial for trial in result["trials"] if trial["settings"] == {"precision": "bf16"})
    assert trial["verdict"] == "diverged" and "the outputs of Difference move by" in trial["detail"]


ENDLESS = """
    import torch

    model, length = torch.nn.Linear(1024, 1024).to("mps"), 1024
    with torch.no_grad():
        while length := length + 1:
            model(torch.ones(length, 1024, device="mps"))
"""


@pytest.mark.long
def test_check_ends_inference_whose_shapes_never_repeat(project):
    assert (
        "stopped"
        in project.torchpulse("check", project.write("serve.py", ENDLESS), status=None, timeout=300).stdout.lower()
    )

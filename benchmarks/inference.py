"""Compares torchpulse's requests with a script's own stopwatch, and its outputs with those of a plain run.

    python benchmarks/inference.py [--json] [CASE...]

The cases that are not called tiny download their models from Hugging Face. `cost` times a model's call instead.
"""

import hashlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import torchpulse

REQUESTS, TOKENS = 6, 16
Request = Callable[[], tuple[Any, int]]  # gives its output, and the tokens that it made
first_tokens: list[float] = []


class FirstToken:
    """A streamer is given the prompt, and then each token."""

    def __init__(self) -> None:
        self._start, self._calls = time.perf_counter(), 0

    def put(self, tokens: Any) -> None:
        self._calls += 1
        if self._calls == 2:
            first_tokens.append(time.perf_counter() - self._start)

    def end(self) -> None:
        pass


def generation(name: str | None, beams: int = 1) -> Request:
    from transformers import GPT2Config, GPT2LMHeadModel

    tiny = GPT2Config(n_layer=2, n_embd=32, n_head=2, vocab_size=500, bos_token_id=0, eos_token_id=0)
    model = (GPT2LMHeadModel.from_pretrained(name) if name else GPT2LMHeadModel(tiny)).eval()
    prompt = torch.randint(1, 500, (2 if beams > 1 else 1, 24))

    def request() -> tuple[Any, int]:
        options = {"num_beams": beams} if beams > 1 else {"do_sample": True, "streamer": FirstToken()}
        output = model.generate(prompt, max_new_tokens=TOKENS, min_new_tokens=TOKENS, pad_token_id=0, **options)
        return output, output.numel() - prompt.numel()

    return request


def text_pipeline() -> Request:
    from transformers import pipeline

    complete = pipeline("text-generation", "distilbert/distilgpt2", device="cpu")
    return lambda: (complete("A monitor should", max_new_tokens=TOKENS, min_new_tokens=TOKENS), TOKENS)


def transcription() -> Request:
    from transformers import WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").eval()
    sound = torch.randn(1, 80, 3000)
    return lambda: (model.generate(sound, language="en", max_new_tokens=TOKENS, min_new_tokens=TOKENS), TOKENS)


def embedding() -> Request:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    return lambda: (model.encode([f"Sentence number {n}." for n in range(40)]), 0)


def diffusion() -> Request:
    from diffusers import DDIMScheduler, LDMPipeline, UNet2DModel, VQModel

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = UNet2DModel(sample_size=16, block_out_channels=[32], layers_per_block=1, **blocks)
    draw = LDMPipeline(VQModel(block_out_channels=[32]), unet, DDIMScheduler())
    draw.set_progress_bar_config(disable=True)
    return lambda: (draw(num_inference_steps=8, output_type="np").images, 0)


CASES: dict[str, Callable[[], Request]] = {
    "tiny-gpt2": lambda: generation(None),
    "tiny-beams": lambda: generation(None, beams=3),
    "tiny-diffusion": diffusion,
    "distilgpt2": lambda: generation("distilbert/distilgpt2"),
    "text-pipeline": text_pipeline,
    "whisper-tiny": transcription,
    "all-MiniLM-L6-v2": embedding,
}


def serve(request: Request) -> dict[str, Any]:
    torch.manual_seed(0)
    first_tokens.clear()
    digest, times, tokens = hashlib.sha256(), [], 0
    for _ in range(REQUESTS):
        start = time.perf_counter()
        output, made = request()
        times.append(time.perf_counter() - start)
        digest.update(repr(output.tolist() if hasattr(output, "tolist") else output).encode())
        tokens += made
    first = 1e3 * statistics.median(first_tokens[1:]) if first_tokens else None
    return {
        "digest": digest.digest(),
        "tokens": tokens,
        "median_ms": 1e3 * statistics.median(times[1:]),
        "first": first,
    }


def measure(name: str, folder: Path) -> dict[str, Any]:
    request = CASES[name]()
    plain = serve(request)
    with torchpulse.record(out=folder / name):
        own = serve(request)
    report = subprocess.run(["torchpulse", "report", folder / name, "--json"], capture_output=True, check=True)
    requests = json.loads(report.stdout)["requests"]
    return {
        "same_outputs": plain["digest"] == own["digest"],
        "counts": [requests["count"], requests["output_tokens"] or 0],
        "true_counts": [REQUESTS, own["tokens"]],
        "cache_bytes": requests["cache_bytes"],
        "latency_error": requests["median_ms"] / own["median_ms"] - 1,
        "first_token_error": own["first"] and requests["first_token_ms"] / own["first"] - 1,
    }


def cost(folder: Path) -> dict[str, float]:
    """The microseconds that a recording adds to a call, from the quickest of many short stretches."""
    model, inputs = torch.nn.Linear(4, 4).eval(), torch.ones(1, 4)

    @torch.no_grad()
    def stretch() -> float:
        start = time.thread_time()
        for _ in range(500):
            model(inputs)
        return (time.thread_time() - start) / 500 * 1e6

    def both() -> list[float]:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as pool:
            pairs = [(stretch(), pool.submit(stretch).result()) for _ in range(40)]
        return [min(times) for times in zip(*pairs, strict=True)]

    plain = both()
    with torchpulse.record(out=folder / "cost"):
        recorded = both()
    return {"plain_us": plain[0], "added_us": recorded[0] - plain[0], "added_on_a_thread_us": recorded[1] - plain[1]}


def main() -> None:
    names = [word for word in sys.argv[1:] if word != "--json"] or [*CASES, "cost"]
    if unknown := set(names) - {*CASES, "cost"}:
        sys.exit(f"no case {', '.join(sorted(unknown))}; there are {', '.join(CASES)} and cost")
    with tempfile.TemporaryDirectory() as folder:
        rows = {name: cost(Path(folder)) if name == "cost" else measure(name, Path(folder)) for name in names}
    print(json.dumps(rows) if "--json" in sys.argv else "\n".join(f"{name}: {row}" for name, row in rows.items()))


if __name__ == "__main__":
    main()

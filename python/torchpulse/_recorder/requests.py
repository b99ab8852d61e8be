"""The libraries' functions of which one call is one request, and what the probe asks about a language model."""

from __future__ import annotations

import functools
import threading
from typing import Any

from torchpulse import _probe
from torchpulse._guest import patch
from torchpulse._guest.guard import guarded
from torchpulse._recorder import contents
from torchpulse._recorder.generate_calls import GenerateCall

_GENERATE = ("transformers.generation.utils", "GenerationMixin.generate")
# As (module, path).
_ENTRIES = [
    _GENERATE,
    ("transformers.models.whisper.generation_whisper", "WhisperGenerationMixin.generate"),
    ("transformers.pipelines.base", "Pipeline.__call__"),
    ("sentence_transformers", "SentenceTransformer.encode"),
    ("sentence_transformers", "SparseEncoder.encode"),
    ("sentence_transformers", "CrossEncoder.predict"),
]


def install(torch: Any) -> None:
    _probe.configure(
        {
            "describe_decoder": guarded(functools.partial(_describe_decoder, torch), "language models"),
            "int32": torch.int32,
            "int64": torch.int64,
            "main_thread": threading.main_thread().ident,
        }
    )
    hooks: list[tuple[str, Any]] = [
        ("asyncio", _follow_tasks),
        ("transformers.generation.stopping_criteria", _count_tokens),
        ("diffusers.pipelines.pipeline_utils", _follow_pipelines),
        *((module, functools.partial(_time_entry, torch, (module, path))) for module, path in _ENTRIES),
    ]
    for module, hook in hooks:
        patch.while_recording.when_imported(module, guarded(hook, module))


def _follow_tasks(asyncio: Any) -> None:
    _probe.configure({"running_loop": asyncio._get_running_loop, "current_task": asyncio.current_task})


def _count_tokens(criteria: Any) -> None:
    """generate() asks after each token whether to stop, even if its model is compiled."""
    _probe.intercept(criteria.StoppingCriteriaList.__call__, "token", "forward")


def _end(call: Any, outcome: Any) -> None:
    _probe.end_request(False, 0, isinstance(outcome, Exception))


def _time_entry(torch: Any, entry: tuple[str, str], module: Any) -> None:
    method, generates = entry[1].rpartition(".")[2], entry == _GENERATE
    describe = guarded(functools.partial(GenerateCall, torch), "generate")
    count = guarded(GenerateCall.new_tokens, "generate")

    def begin(args: Any, kwargs: Any) -> Any:
        name = type(args[0]).__name__ if args else ""
        call = _probe.call(describe, args, kwargs) if generates else None
        sizes = (call.sequences, call.prompt_width) if call else (0, 0)
        _probe.begin_request(f"{name}()" if method == "__call__" else f"{name}.{method}()", generates, *sizes)
        return call

    def end_generate(call: Any, outcome: Any) -> None:
        tokens = call and _probe.call(count, call, outcome)
        _probe.end_request(True, tokens or 0, isinstance(outcome, Exception))

    patch.while_recording.around_if_present(module, entry[1], begin, ended=end_generate if generates else _end)


def _follow_pipelines(module: Any) -> None:
    """Each class of diffusers has a __call__ of its own, and registers its models as an object is made."""
    timed: set[type] = set()

    def begin(args: Any, kwargs: Any) -> None:
        _probe.begin_request(f"{type(args[0]).__name__}()" if args else "a pipeline", False, 0, 0)

    @guarded
    def pipelines(kind: type) -> None:
        owner = next((base for base in kind.__mro__ if "__call__" in vars(base)), None)
        if owner is not None and owner not in timed:
            timed.add(owner)
            patch.while_recording.around(owner, "__call__", begin, ended=_end)

    known = [module.DiffusionPipeline]
    for kind in known:
        known += type.__subclasses__(kind)
        pipelines(kind)
    patch.while_recording.around(known[0], "register_modules", lambda args, kwargs: pipelines(type(args[0])))


def _describe_decoder(torch: Any, model: Any) -> tuple[int, ...]:
    """The bytes of weights that a token needs, or 0 if that is not known; then the sizes of its embeddings."""
    parts = contents.named_modules(model)
    tables = [part for _, part in parts if issubclass(type(part), torch.nn.Embedding)]
    sizes = [size for table in tables if type(size := contents.stored(table, "num_embeddings")) is int]
    names = {word for name, _ in parts for word in name.split(".")}
    idle = {"encoder"} if "decoder" in names else set()
    idle |= {"vision_tower", "vision_model", "visual", "audio_tower"}
    # A token reads one row of an embedding, and only some of the experts.
    is_table = set(map(id, tables))
    used = [part for name, part in parts if id(part) not in is_table and idle.isdisjoint(name.split("."))]
    weights = contents.tensors(used, "_parameters")
    is_known = "experts" not in names and all(type(weight) is torch.nn.Parameter for weight in weights)
    return sum(weight.numel() * weight.element_size() for weight in weights) if is_known else 0, *sizes

"""Runs the generate() of transformers with a static cache, which it then compiles for, or in inference mode."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from torchpulse._guest import patch
from torchpulse._guest.imports import after_import
from torchpulse._recipe import choice, models, status

SETTINGS = {
    "static_cache": "the script did not call the generate() of transformers",
    "inference_mode": "the script did not call the generate() of transformers",
}
_MOST_SHAPES = 8
# With these the script sees, or takes part in, what happens inside the call.
_OWN_PARTS = ("past_key_values", "cache", "assistant_model", "custom_generate", "return_dict_in_generate")
_OTHER_CACHES = ("cache_implementation", "prompt_lookup_num_tokens", "penalty_alpha", "guidance_scale")


class _Seen:
    has_optimizer = False
    shapes: weakref.WeakKeyDictionary[Any, dict[Any, bool]] = weakref.WeakKeyDictionary()  # whether each has worked


def _option(model: Any, kwargs: dict[str, Any], name: str) -> Any:
    return kwargs.get(name, getattr(kwargs.get("generation_config") or model.generation_config, name, None))


def _is_own(code: Any) -> bool:
    """A function, a class or a callable object that is of no library which this module knows."""
    name = getattr(getattr(code, "func", code), "__module__", None)
    return not str(name).startswith(("torch.", "transformers.", "accelerate.", "peft.", "torchpulse."))


def _has_own_hooks(model: Any) -> bool:
    tables = [torch.nn.modules.module._global_forward_hooks, torch.nn.modules.module._global_forward_pre_hooks]
    tables += [table for part in model.modules() for table in (part._forward_hooks, part._forward_pre_hooks)]
    return any(_is_own(hook) for table in tables for hook in table.values())


def _objection(model: Any, args: Any, kwargs: dict[str, Any]) -> str | None:
    if _Seen.has_optimizer or model.training:
        return "the script also trains"
    if len(args) > 1:
        return "generate() was given options by position"
    if _has_own_hooks(model):
        return "the model has hooks of the script's, which may keep its tensors"
    given = (name for name in _OWN_PARTS if (value := _option(model, kwargs, name)) is not None and value is not False)
    return next((f"generate() was given {name}" for name in given), None)


def _cache_objection(model: Any, kwargs: dict[str, Any]) -> str | None:
    if threading.current_thread() is not threading.main_thread():
        return "generate() ran on another thread, and the cache cannot be shared"
    if _option(model, kwargs, "use_cache") is False or (_option(model, kwargs, "num_beams") or 1) > 1:
        return "generate() was asked for beams, or for no cache"
    return next((f"generate() was given {name}" for name in _OTHER_CACHES if _option(model, kwargs, name)), None)


def _mode_objection(model: Any, kwargs: dict[str, Any]) -> str | None:
    """A tensor that is made in inference mode cannot be changed outside it."""
    helpers = [*(kwargs.get("logits_processor") or ()), *(kwargs.get("stopping_criteria") or ())]
    helpers += [kwargs[name] for name in ("streamer", "prefix_allowed_tokens_fn") if kwargs.get(name) is not None]
    helpers += [part.forward for part in model.modules()]
    is_own = any(map(_is_own, helpers))
    return "generate() calls code of the script's, which may keep its tensors" if is_own else None


def _with_static_cache(plain: Callable[..., Any], model: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The cache only grows, so only another batch size or a longer text is compiled anew."""
    prompt = next((value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)), torch.empty(0))
    rows, length = (*prompt.shape, 0)[:2]
    length += _option(model, kwargs, "max_new_tokens") or 0
    shapes = _Seen.shapes.setdefault(model, {})
    if not all(shapes.values()):
        return plain()
    if any(rows == known and length <= longest for known, longest in shapes):
        status.used("static_cache")
        return models.as_it_is(plain, cache_implementation="static")
    if len(shapes) >= _MOST_SHAPES:
        status.declined(["static_cache"], "the prompts keep changing their size, and each would be compiled for")
        return plain()
    models.release(model)
    return _try_new_shape(plain, (rows, length), shapes, can_repeat=kwargs.get("streamer") is None)


def _try_new_shape(plain: Callable[..., Any], shape: Any, shapes: dict[Any, bool], can_repeat: bool) -> Any:
    if not can_repeat:
        status.declined(["static_cache"], "a call with a streamer could not be repeated if compiling failed")
        return plain()
    generators = [torch, *([torch.cuda] if torch.cuda.is_initialized() else [])]
    generators += [torch.mps] if torch.backends.mps.is_available() else []
    states = [generator.get_rng_state() for generator in generators]
    try:
        output = models.as_it_is(plain, cache_implementation="static")
    except Exception as error:
        failure = status.error_text(error)
    else:
        shapes[shape] = True
        status.used("static_cache")
        return output
    for generator, state in zip(generators, states, strict=True):
        generator.set_rng_state(state)
    output = plain()  # an error of the script's own comes again
    shapes[shape] = False
    status.declined(["static_cache"], f"generate() failed with {failure}")
    return output


def _generate(original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    def plain(**more: Any) -> Any:
        return original(model, *args, **(kwargs | more))

    name = next((name for name in ("static_cache", "inference_mode") if choice.now.get(name)), None)
    if name is None or models.is_inside_a_model():
        return plain()
    wants_cache = name == "static_cache"
    own_objection = _cache_objection if wants_cache else _mode_objection
    if objection := _objection(model, args, kwargs) or own_objection(model, kwargs):
        status.declined([name], objection)
        return plain()
    if wants_cache:
        return _with_static_cache(plain, model, args, kwargs)
    status.used(name)
    with torch.inference_mode():
        output = plain()
    return output.clone() if isinstance(output, torch.Tensor) else output


def _create_optimizer(original: Any, *args: Any, **kwargs: Any) -> None:
    _Seen.has_optimizer = True
    original(*args, **kwargs)


def configure(settings: dict[str, Any]) -> None:
    status.used(*(name for name in SETTINGS if settings.get(name) is False))
    if settings.get("static_cache") or settings.get("inference_mode"):
        patch.permanent.wrap(torch.optim.Optimizer, "__init__", _create_optimizer)
        after_import(
            "transformers.generation.utils",
            lambda module: patch.permanent.wrap(module.GenerationMixin, "generate", _generate),
        )

"""One real call of a model, watched for whatever a replay would leave out."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from operator import is_
from types import CodeType, FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torchpulse._guest import guard, user_code
from torchpulse._recipe.graphs import device, layout
from torchpulse._recipe.graphs.places import Places
from torchpulse._recipe.graphs.python_state import PythonState
from torchpulse._recipe.graphs.upkeep import Unfit

_SMALL = 1 << 20  # elements
_READS_A_VALUE = "reads a value from the GPU, and may branch on it"
# Python functions by their module, or by that and their name.
_BARRED = {
    "random": "draws random numbers in Python",
    "logging._log": "writes to a log",
    "torch.cuda.streams": "uses CUDA's streams or events",
    "torch.cuda.synchronize": "waits for the GPU",
    "torch.cuda.random": "sets or reads the GPU's random state",
    "torch.random": "sets or reads the random state",
    "torch.utils.checkpoint": "recomputes activations",
    "torch.autograd.grad": "takes gradients itself",
    "torch.autograd.backward": "takes gradients itself",
    "torch._tensor.register_hook": "puts a hook on a tensor",
    "torch.nn.parallel.distributed": "is distributed",
    "torch.nn.parallel.data_parallel": "is distributed",
    "torch.distributed.distributed_c10d.wrapper": "is distributed",
    "torch.distributed.c10d_logger": "is distributed",
}
_OUTER_WORLD = ("time", "posix", "io", "_io")


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _summary(argument: Any) -> Any:
    if isinstance(argument, torch.Tensor):
        return argument.shape
    return None if torch.is_storage(argument) else repr(argument)


def _written_by(operator: Any, args: Any, kwargs: Any) -> list[Any]:
    if not operator._schema.is_mutable or torch.Tag.inplace_view in operator.tags:
        return []
    formal = operator._schema.arguments
    given = dict(zip((one.name for one in formal), args, strict=False)) | (kwargs or {})
    written = [given.get(one.name) for one in formal if one.alias_info and one.alias_info.is_write]
    return [value for value in tree_leaves(written) if isinstance(value, torch.Tensor)]


def _is_expanded(tensor: Any) -> bool:
    return any(size > 1 and stride == 0 for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def _numpy_position() -> Any:
    state = sys.modules["numpy.random"].get_state() if "numpy.random" in sys.modules else None
    return state and (state[1].tobytes(), *state[2:])


@contextlib.contextmanager
def without_cast_cache() -> Iterator[None]:
    """A weight that autocast has cast in an earlier call would be missing from the graph."""
    was_on = torch.is_autocast_cache_enabled()
    torch.clear_autocast_cache()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(was_on)


class _Operators(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, inputs: list[Any]) -> None:
        super().__init__()
        self.trace: list[Any] = []
        self.problem: str | None = None
        self.outer: set[int] = set()  # the storages that were there before the call, but for those of its inputs
        self.written: set[int] = set()  # storages
        self.made_bytes = 0
        self._inner = {0, *map(_storage, inputs)}

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        if self.problem is None:
            self.problem = self._note(operator, tree_leaves((args, kwargs)), tree_leaves(result))
        if self.problem is None:
            self.written.update(map(_storage, _written_by(operator, args, kwargs)))
        return result

    def _note(self, operator: Any, arguments: list[Any], results: list[Any]) -> str | None:
        given = [value for value in arguments if isinstance(value, torch.Tensor)]
        made = [value for value in results if isinstance(value, torch.Tensor)]
        if any(
            type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided or tensor.is_nested
            for tensor in given + made
        ):
            return "uses a special kind of tensor"
        if any(isinstance(value, torch.Generator) for value in arguments):
            return "has a random generator of its own"
        if operator.namespace == "profiler":
            return None
        if operator.namespace != "aten":
            return f"calls {operator.name()}, which is not one of PyTorch's own operators"
        self.trace.append((operator, list(map(_summary, arguments))))
        if operator is torch.ops.aten.lift_fresh.default:
            if device.holds(given[0]) or given[0].dim() > 0:
                return "makes a tensor from Python's values"
        else:
            # cuDNN's recurrent layers make a tensor on their weights' storage.
            storages = [*map(_storage, given), *(one.data_ptr() for one in arguments if torch.is_storage(one))]
            self.outer.update(storage for storage in storages if storage not in self._inner)
        for tensor in made:
            if _storage(tensor) not in self.outer and _storage(tensor) not in map(_storage, given):
                self.made_bytes += tensor.untyped_storage().nbytes()
            if _storage(tensor) not in self.outer:
                self._inner.add(_storage(tensor))
        return self._obstacle(operator, given, made)

    @staticmethod
    def _obstacle(operator: Any, given: list[Any], made: list[Any]) -> str | None:
        if any(map(device.holds, given)):
            if torch.Tag.data_dependent_output in operator.tags:
                return _READS_A_VALUE
            has_mask = any(tensor.dtype in (torch.bool, torch.uint8) for tensor in given[1:])
            if torch.Tag.dynamic_output_shape in operator.tags and (has_mask or "index" not in operator.name()):
                return "makes a tensor whose shape depends on values"
        if operator.name() in ("aten::_to_copy", "aten::copy_") and len({one.device for one in given + made}) > 1:
            return _READS_A_VALUE if not device.holds(made[0]) else "copies a tensor to the GPU"
        if torch.Tag.nondeterministic_seeded in operator.tags and made and not device.holds(made[0]):
            return "draws random numbers on the CPU"
        return None


class Rehearsal:
    """After run(), `problem` says why the call cannot be replayed; or else the other attributes are set."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self.trace: list[Any] = []
        self.memory_bytes = 0
        self.places = Places()
        self.outer: list[Any] = []  # the tensors that it uses besides its inputs
        self.weights: list[Any] = []  # those that get gradients
        self.written: list[Any] = []  # those that the call is seen to change
        self.buffers: list[Any] = []  # those that it may change
        self._codes: dict[CodeType, dict[str, Any]] = {}

    def run(self, model: Any, call: Callable[..., Any], args: Any, kwargs: Any, earlier: "Rehearsal | None") -> Any:
        """`earlier` is one whose state has held until now. Without one, the call may still set things up."""
        inputs: list[Any] = []
        arguments = layout.describe((args, kwargs), inputs)
        operators, drawn = _Operators(inputs), _numpy_position()
        with guard.muted(), without_cast_cache(), operators:
            sys.setprofile(self._see)
            try:
                output = call(model, *args, **kwargs)
            finally:
                sys.setprofile(None)
        self.trace, self.memory_bytes = operators.trace, operators.made_bytes
        written = operators.written - {0}
        try:
            if problem := self.problem or operators.problem:
                raise Unfit(problem)
            if drawn is not None and drawn != _numpy_position():
                raise Unfit(_BARRED["random"])
            now: list[Any] = []
            is_alike = layout.describe((args, kwargs), now) == arguments and all(map(is_, now, inputs))
            if written & set(map(_storage, inputs)) or not is_alike:
                raise Unfit("changes its arguments")
            if earlier and (label := earlier.places.change()):
                raise Unfit(f"changes {label} in its forward")
            self._find_state(model, operators.outer, written)
            self._check_results(output, operators.outer | set(map(_storage, inputs)))
        except Exception as error:
            guard.raise_if_the_scripts(error)
            self.problem = str(error) if isinstance(error, Unfit) else f"could not be examined ({error!r})"
        self._codes = {}
        return output

    def _see(self, frame: FrameType, event: str, function: Any) -> None:
        code = frame.f_code
        if event == "call" and code not in self._codes:
            self._codes[code] = frame.f_globals
            module = frame.f_globals.get("__name__")
            self.problem = self.problem or _BARRED.get(str(module)) or _BARRED.get(f"{module}.{code.co_name}")
        elif event == "c_call" and function.__name__ in ("register_hook", "register_prehook"):
            self.problem = self.problem or "has a hook in its backward pass"
        elif event == "c_call" and self.problem is None and not user_code.is_runtime_file(code.co_filename):
            owner = getattr(function, "__self__", None)
            if isinstance(owner, random.Random):
                self.problem = _BARRED["random"]
            elif function.__name__ in ("print", "retain_grad") or (
                (function.__module__ or type(owner).__module__) in _OUTER_WORLD
            ):
                self.problem = f"calls {function.__name__}()"

    def _find_state(self, model: Any, storages: set[int], written: set[int]) -> None:
        state = PythonState(model, self._codes)
        plain = [tensor for tensor in state.tensors if tensor.layout == torch.strided and not tensor.is_nested]
        self.outer = [tensor for tensor in plain if _storage(tensor) in storages]
        if storages - set(map(_storage, self.outer)):
            raise Unfit("uses a tensor that could be replaced unnoticed")
        if not all(device.holds(tensor) and device.is_current(tensor.device) for tensor in self.outer):
            raise Unfit("uses a tensor that is not on the current CUDA device")
        self.places = state.places
        self.places.set_tensors(self.outer)
        self.weights = [tensor for tensor in self.outer if tensor.requires_grad and torch.is_grad_enabled()]
        if not all(weight.is_leaf for weight in self.weights):
            raise Unfit("uses a tensor from an earlier call")
        writable = [tensor for tensor in self.outer if not _is_expanded(tensor)]
        self.written = [tensor for tensor in writable if _storage(tensor) in written]
        # Batch norm changes its statistics, and its operator does not say so.
        self.buffers = [
            tensor
            for tensor in writable
            if _storage(tensor) in written or (not tensor.requires_grad and tensor.numel() < _SMALL)
        ]

    @staticmethod
    def _check_results(output: Any, older: set[int]) -> None:
        results: list[Any] = []
        layout.describe(output, results)
        if any(_storage(result) in older for result in results):
            raise Unfit("returns one of its inputs or weights")
        if layout.share_elements(results):
            raise Unfit("returns results that share memory")

"""All that graphs ask of CUDA."""

import contextlib
import gc
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torchpulse._guest import patch
from torchpulse._recipe.graphs.upkeep import Unfit

TYPE = "cuda"
_MOST_LANES = 24  # PyTorch has 32 streams of a priority
_MOST_MEMORY, _MOST_MEMORY_IN_ALL = 0.2, 0.6  # of the device's: for graphs, and with the script's own peak
_SWITCHES = """
    _get_cudnn_enabled _get_cudnn_benchmark _get_cudnn_deterministic _get_deterministic_algorithms
    _get_flash_sdp_enabled _get_mem_efficient_sdp_enabled _get_math_sdp_enabled _get_cudnn_sdp_enabled
    is_inference_mode_enabled
""".split()
_switches = [getter for name in _SWITCHES if (getter := getattr(torch._C, name, getattr(torch, name, None)))]
_precision = getattr(torch._C, "_get_fp32_precision_getter", None)


class _Process:
    idle_streams: dict[int, list[Any]] = {}
    lanes: "weakref.WeakSet[Lane]" = weakref.WeakSet()
    workspaces = 0  # how often cuBLAS's have been freed, which graphs have the addresses of


def prepare() -> None:
    def count(args: Any, kwargs: Any) -> None:
        _Process.workspaces += 1

    patch.permanent.around_if_present(torch._C, "_cuda_clearCublasWorkspaces", count)


def holds(tensor: Any) -> bool:
    return bool(tensor.is_cuda)


def autocast() -> Any:
    return torch.get_autocast_dtype(TYPE) if torch.is_autocast_enabled(TYPE) else None


def is_capturing() -> bool:
    return bool(torch._C._cuda_isCurrentStreamCapturing())


def context() -> tuple[Any, ...] | None:
    """What decides which kernels an operator launches, and where. None while the script captures a graph itself."""
    if is_capturing():
        return None
    if _precision:
        tf32 = _precision("cuda", "matmul"), _precision("cuda", "conv")
    else:
        tf32 = torch._C._get_cublas_allow_tf32(), torch._C._get_cudnn_allow_tf32()
    index = torch._C._cuda_getDevice()
    stream = torch._C._cuda_getCurrentRawStream(index)
    return index, stream, _Process.workspaces, tf32, *[read() for read in _switches]


def is_current(device: Any) -> bool:
    return bool(device.index == torch.cuda.current_device())


def generator() -> Any:
    return torch.cuda.default_generators[torch.cuda.current_device()]


def random_position(source: Any) -> Any:
    return source.initial_seed(), source.get_offset()


def set_random_position(source: Any, position: Any) -> None:
    source.manual_seed(position[0])
    source.set_offset(position[1])


def has_room(size: int) -> bool:
    """A graph keeps its memory to itself, also while the script evaluates."""
    free, total = torch.cuda.mem_get_info()
    share = getattr(torch.cuda, "get_per_process_memory_fraction", lambda: 1.0)()
    limit = min(free + torch.cuda.memory_reserved(), share * total)
    kept = size + sum(lane.size for lane in _Process.lanes)
    return bool(kept < _MOST_MEMORY * limit and kept + torch.cuda.max_memory_allocated() < _MOST_MEMORY_IN_ALL * limit)


class Lane:
    """A stream and a pool of memory for graphs that always run in the order of their capture."""

    def __init__(self) -> None:
        if len(_Process.lanes) >= _MOST_LANES:
            raise Unfit("needs too many different graphs")
        # A stream of its own, since a graph that is destroyed may take the stream's cuBLAS workspace with it.
        idle = _Process.idle_streams.setdefault(torch.cuda.current_device(), [])
        self._stream = idle.pop() if idle else torch.cuda.Stream(priority=-1)
        weakref.finalize(self, idle.append, self._stream)
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: list[Any] = []
        self.size = 0
        _Process.lanes.add(self)

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        torch.cuda.synchronize()
        collects = gc.isenabled()
        gc.disable()  # to free another graph would spoil the capture
        try:
            with torch.cuda.stream(self._stream), torch.autograd.set_multithreading_enabled(False):
                yield
        finally:
            if collects:
                gc.enable()
            torch.cuda.synchronize()

    def warm_up(self, work: Callable[[], object]) -> None:
        """Really does the work, so that libraries set themselves up. It raises if it waits for the GPU."""
        mode = torch.cuda.get_sync_debug_mode()
        with self._entered(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.cuda.set_sync_debug_mode("error")
            try:
                work()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        torch._C._cuda_emptyCache()  # no other stream could use what this one has cached

    def capture(self, work: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        """The function that replays the work, and its result, which has no values until then."""
        graph, before = torch.cuda.CUDAGraph(), torch.cuda.memory_reserved()
        with self._entered(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                result = work()
            finally:
                self._end(graph)
        self._graphs.append(graph)
        self.size += max(torch.cuda.memory_reserved() - before, 0)
        return torch._C._CUDAGraph.replay.__get__(graph), result

    def _end(self, graph: Any) -> None:
        try:
            graph.capture_end()
        except RuntimeError:
            # The allocator and the random generator still take a capture to be under way. A sound one ends that.
            for name in ("_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool"):
                with contextlib.suppress(AttributeError, RuntimeError):
                    getattr(torch._C, name)(torch.cuda.current_device(), self._pool)
            with contextlib.suppress(RuntimeError):
                torch.zeros(1, device="cuda")  # takes the error that CUDA has kept
            empty = torch.cuda.CUDAGraph()
            empty.capture_begin(capture_error_mode="thread_local")
            empty.capture_end()
            raise

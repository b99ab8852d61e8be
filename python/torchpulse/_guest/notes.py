"""The kinds of note: facts about the script that are stored with the run.

src/store/notes/ reads them and says what each field means. A field that is None is absent.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from types import FrameType
from typing import ClassVar

from torchpulse import _probe

Place = FrameType | tuple[str, int, str] | int | None  # a number is one of the probe's for a line

_MAX_TEXT = 8000


class Note:
    kind: ClassVar[str]

    def send(self, where: Place = None) -> None:
        """Store this with the run. The field `class_` is stored as `class`."""
        site = 0
        if isinstance(where, int):
            site, where = where, None
        if isinstance(where, FrameType):
            where = (where.f_code.co_filename, where.f_lineno, where.f_code.co_name)
        location = where and {"file": _field(where[0]), "line": where[1] or 0, "function": _field(where[2])}
        fields = {name.removesuffix("_"): _field(value) for name, value in vars(self).items()}
        _probe.note(json.dumps({"kind": self.kind, "location": location, "fields": fields}, ensure_ascii=False), site)


def _field(value: object) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    return str(value)[-_MAX_TEXT:].encode("utf-8", "replace").decode()


@dataclass(kw_only=True)
class Process(Note):
    kind = "process"
    python: str
    torch: str
    rank: int
    world_size: int
    built_for: str
    device: str
    name: str | None = None
    uuid: str | None = None
    capability: str | None = None
    cores: int | None = None
    memory_limit_bytes: int | None = None


@dataclass(kw_only=True)
class Model(Note):
    kind = "model"
    id: int
    class_: str
    parameters: int
    dtype: str | None
    device: str
    autocast: str | None
    compiled: bool
    training: bool
    has_conv: bool
    has_batch_norm: bool
    has_time_first: bool
    tf32_matmul: bool | None = None
    tf32_conv: bool | None = None


@dataclass(kw_only=True)
class Optimizer(Note):
    kind = "optimizer"
    class_: str
    tensors: int
    fused: bool
    foreach: bool | None


@dataclass(kw_only=True)
class Loader(Note):
    kind = "loader"
    id: int
    dataset: str
    iterable: bool
    length: int | None
    batch_size: int | None
    num_workers: int
    prefetch_factor: int | None
    persistent_workers: bool
    pin_memory: bool
    start_method: str
    made_anew: bool | None = None


@dataclass(kw_only=True)
class LoaderLine(Note):
    kind = "loader-line"
    id: int
    part: str


@dataclass(kw_only=True)
class Multiprocessing(Note):
    kind = "multiprocessing"
    start_method: str
    sharing_strategy: str
    interactive: bool


@dataclass(kw_only=True)
class Framework(Note):
    kind = "framework"
    name: str


@dataclass(kw_only=True)
class Plan(Note):
    kind = "plan"
    steps_left: int | None = None
    at_most: bool | None = None


@dataclass(kw_only=True)
class Compile(Note):
    kind = "compile"
    duration_ns: int
    reason: str | None


@dataclass(kw_only=True)
class Setting(Note):
    kind = "setting"
    name: str
    value: str
    used: bool
    reason: str | None


@dataclass(kw_only=True)
class UncaughtException(Note):
    kind = "exception"
    type: str
    message: str
    traceback: str


@dataclass(kw_only=True)
class HookFailed(Note):
    kind = "hook-failed"
    hook: str
    error: str


@dataclass(kw_only=True)
class Census(Note):
    kind = "census"
    mapped_bytes: int | None


@dataclass(kw_only=True)
class Holder(Note):
    kind = "holder"
    name: str
    items: int
    device_bytes: int
    host_bytes: int
    steps: int
    added_device_bytes: float
    added_host_bytes: float
    keeps_graph: bool
    bounded: bool
    in_dataset: bool
    of_metric: bool


@dataclass(kw_only=True)
class CpuFallback(Note):
    kind = "cpu-fallback"
    op: str
    calls: int | None = None
    steps: int | None = None


@dataclass(kw_only=True)
class CudaOnlyCall(Note):
    kind = "cuda-only-call"
    call: str


@dataclass(kw_only=True)
class HiddenCost(Note):
    kind = "hidden-cost"
    cause: str
    span_ns: int
    calls: int
    time_ns: int


@dataclass(kw_only=True)
class Heap(Note):
    kind = "heap"
    objects: int


@dataclass(kw_only=True)
class Switch(Note):
    kind = "switch"
    name: str
    on: bool


@dataclass(kw_only=True)
class CpuUse(Note):
    kind = "cpu-use"
    threads: int
    cores: int | None
    span_ns: int
    training_thread_ns: int
    other_threads_ns: int
    workers_ns: int | None
    training_queued_ns: int | None
    workers_queued_ns: int | None


@dataclass(kw_only=True)
class Padding(Note):
    kind = "padding"
    rows: int
    width: int
    tokens: int
    longest: int
    squares: int
    source: str
    time_first: bool
    packed: bool


@dataclass(kw_only=True)
class KeptHooks(Note):
    kind = "kept-hooks"
    hooks: int
    steps: int


@dataclass(kw_only=True)
class UpdateLook(Note):
    kind = "update-look"
    look: int
    id: int
    class_: str
    steps: int
    updates: int
    backwards: int
    tensors: int
    trainable: int
    reached: int
    with_gradient: int
    unused: int
    first_rate: float | None = None
    last_rate: float | None = None
    gradient_norm: float | None = None
    gradient_finite: bool | None = None
    scaled: bool
    dtype: str | None = None
    changed: bool | None = None
    changed_before: bool | None = None
    changed_share: float | None = None
    intervals: int
    stale_intervals: int
    stale_tensors: int


@dataclass(kw_only=True)
class ModelLook(Note):
    kind = "model-look"
    look: int
    id: int
    class_: str
    steps: int
    trainable: int
    strays: int
    stray: str | None = None
    unlisted: int | None = None
    unlisted_in: str | None = None
    changed: bool | None = None
    changed_before: bool | None = None
    passes: int
    eval_passes: int
    dropouts: int
    norms: int
    fresh_norms: bool | None = None
    mixed_modes: bool
    training_calls: int
    training_call_steps: int
    was_training: bool
    was_evaluated: bool


@dataclass(kw_only=True)
class Landmark(Note):
    kind = "landmark"
    what: str
    id: int


@dataclass(kw_only=True)
class IdleOptimizer(Note):
    kind = "idle-optimizer"
    idle: bool


@dataclass(kw_only=True)
class BadOutput(Note):
    kind = "bad-output"
    class_: str
    nan: bool
    gradients: bool
    calls: int
    bad_calls: int
    input_finite: bool | None = None
    weight: str | None = None
    layer: str | None = None
    layer_class: str | None = None
    dtype: str | None = None


@dataclass(kw_only=True)
class BadLoss(Note):
    kind = "bad-loss"
    updated: bool
    variable: str | None = None
    variable_is_input: bool | None = None
    batch_finite: bool | None = None
    weights_finite: bool | None = None
    weight: str | None = None
    dtype: str | None = None
    suspect: str | None = None


@dataclass(kw_only=True)
class NanSearch(Note):
    kind = "nan-search"
    on: bool


@dataclass(kw_only=True)
class NanOrigin(Note):
    kind = "nan-origin"
    stage: str
    op: str
    layer: str | None = None
    layer_class: str | None = None
    dtype: str
    nan: bool
    steps_ago: int


@dataclass(kw_only=True)
class OpsStart(Note):
    kind = "ops-start"


@dataclass(kw_only=True)
class OpsOperator(Note):
    kind = "ops-operator"
    name: str
    calls: int
    time_ns: int
    flops: float


@dataclass(kw_only=True)
class OpsLayer(OpsOperator):
    kind = "ops-layer"
    class_: str


@dataclass(kw_only=True)
class OpsEnd(Note):
    kind = "ops-end"
    problem: str | None = None
    steps: int | None = None
    flops: float | None = None
    overhead_ns: int | None = None
    peak_flops_per_s: float | None = None
    dtype: str | None = None


@dataclass(kw_only=True)
class DevicePeak(Note):
    kind = "device-peak"
    clock_mhz: int | None = None
    bandwidth_bytes_per_s: float | None = None


@dataclass(kw_only=True)
class MemoryLimit(Note):
    kind = "memory-limit"
    bytes: int
    cause: str
    expands: bool | None = None


@dataclass(kw_only=True)
class MemoryAccount(Note):
    kind = "memory-account"
    weights_bytes: int
    gradients_bytes: int
    optimizer_bytes: int
    activations_bytes: int | None = None
    other_bytes: int | None = None
    trainable_bytes: int
    state_per_weight: int | None
    optimizers: int
    trainable_parameters: int
    frozen_parameters: int
    growing_bytes: int | None = None
    batch_peak_bytes: int | None = None
    batch_growing_bytes: int | None = None
    failed_in: str | None = None
    forward_share: float | None = None
    batch_size: int | None = None
    open_calls: int | None = None
    training_mode: bool | None = None


@dataclass(kw_only=True)
class PlainCalls(Note):
    kind = "plain-calls"
    largest_batch: int
    last_batch: int | None
    last_calls: int


@dataclass(kw_only=True)
class MemoryHolder(Note):
    kind = "memory-holder"
    bytes: int
    layer: str | None = None


@dataclass(kw_only=True)
class UnusedGraph(Note):
    kind = "unused-graph"
    id: int
    calls: int
    training_mode: bool
    grown_bytes: int
    used: bool | None = None


@dataclass(kw_only=True)
class NewShapes(Note):
    kind = "new-shapes"


@dataclass(kw_only=True)
class DatasetObjects(Note):
    kind = "dataset-objects"
    name: str
    items: int

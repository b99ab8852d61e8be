"""Observes what fills the device's memory. src/analysis/memory_account.h puts it together."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from torchpulse import _devices, _probe
from torchpulse._devices.operator_trace import OperatorTrace, Seen
from torchpulse._guest import notes
from torchpulse._guest.guard import guarded
from torchpulse._recorder.memory import dataset_objects, limits, shortage
from torchpulse._recorder.memory.holdings import Holdings
from torchpulse._recorder.memory.kept_graphs import KeptGraphs

_MOST_HOLDERS = 8  # lines, and as many layers
_FIRST_ACCOUNTS = 8  # after so many, only a higher peak is noted
_NOTICEABLE, _GROWTH_TO_CHECK = 0.05, 1.1


class Memory:
    def __init__(self, torch: Any, adapter: Callable[[], _devices.Adapter]) -> None:
        self._torch, self._adapter = torch, adapter
        self._holdings = Holdings(torch)
        self._trace = OperatorTrace(torch)
        self._graphs = KeptGraphs(torch, self._in_use)
        self._limit = 0
        self._accounts = self._highest = 0
        self._lasting = 0  # weights and state, as the last look began
        self._next_check = math.inf  # of the memory in use
        self._besides: int | None = None  # what is in use between steps, and is no part of a model or an optimizer
        self.add_model = self._guarded(self._add_model)
        self.add_optimizer = self._guarded(self._holdings.add_optimizer)
        self.add_loader = self._guarded(dataset_objects.note)
        self.note_limit = self._guarded(self._note_limit)
        self.tick = self._guarded(self._tick)
        self.begin_look = self._guarded(self._begin_look)
        self.end_look = self._guarded(self._end_look)
        self.finish = self._guarded(self._finish)

    def _guarded(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def unseen(*arguments: Any) -> Any:
            # A tensor of the script's own class would run its __torch_function__.
            with self._torch._C.DisableTorchFunction():
                return method(*arguments)

        return guarded(unseen, "the account of memory")

    def callbacks(self) -> dict[str, Any]:
        return {"check_streak": self._guarded(self._graphs.check), "end_streak": self._guarded(self._graphs.end)}

    def _in_use(self) -> int:
        allocated = self._adapter().memory().allocated_bytes
        return _probe.process_size() if allocated is None else allocated

    def _add_model(self, model: Any) -> None:
        self._holdings.add_model(model)
        if self._besides is None:
            self._besides = max(self._in_use() - self._holdings.account(self._adapter().type).weights_bytes, 0)

    def _note_limit(self) -> None:
        limit = self._adapter().memory_limit(limits.fraction)
        if limit is not None and abs(limit.bytes - self._limit) > self._limit / 50:
            self._limit = limit.bytes
            limit.send()

    def _tick(self, in_use: int) -> None:
        """An optimizer may take its first step late, as a GAN's generator's does, or once layers are unfrozen."""
        if in_use >= self._next_check:
            self._next_check = _GROWTH_TO_CHECK * in_use
            lasting = self._holdings.lasting_bytes(self._adapter().type, self._holdings.tensors_by_part())
            if lasting > self._lasting + _NOTICEABLE * self._highest:
                _probe.look_soon()

    def _begin_look(self) -> None:
        by_part = self._holdings.tensors_by_part()
        self._lasting, self._next_check = self._holdings.lasting_bytes(self._adapter().type, by_part), math.inf
        self._trace.begin(self._adapter().device, by_part)

    def _end_look(self, steps: int) -> None:
        seen = self._trace.end()
        if seen is None or steps == 0:
            return
        if seen.line_of_new_shapes >= 0:
            notes.NewShapes().send(seen.line_of_new_shapes)
        # The allocator also counts what was there all along, such as a dataset or a library's workspace.
        allocated = self._adapter().memory().allocated_bytes
        unseen = 0 if allocated is None else max(allocated - seen.at_end, 0)
        account = self._holdings.account(self._adapter().type)
        self._besides = max(
            self._in_use() - account.weights_bytes - account.gradients_bytes - account.optimizer_bytes, 0
        )
        has_grown = account.weights_bytes + account.optimizer_bytes > self._lasting
        self._next_check = 0 if has_grown else _GROWTH_TO_CHECK * self._in_use()
        peak = sum(seen.at_peak) + unseen
        if self._accounts < _FIRST_ACCOUNTS or peak > (1 + _NOTICEABLE) * self._highest:
            self._accounts, self._highest = self._accounts + 1, max(self._highest, peak)
            self._note_limit()
            _note_account(account, seen, unseen)

    def _finish(self, error: BaseException | None) -> None:
        self._trace.end()
        self._graphs.finish()
        largest, last, calls = _probe.plain_batches()
        if largest > 0:
            notes.PlainCalls(largest_batch=largest, last_batch=last or None, last_calls=calls).send()
        if error is not None and shortage.may_be_one(error):
            self._note_limit()
            peak = max(self._in_use(), self._adapter().memory().peak_allocated_bytes or 0)
            shortage.note(self._torch, error, self._holdings.account(self._adapter().type), peak, self._besides)


def _note_account(account: notes.MemoryAccount, seen: Seen, unseen: int) -> None:
    account.weights_bytes, account.gradients_bytes, account.optimizer_bytes = seen.at_peak[:3]
    account.activations_bytes, account.other_bytes = seen.at_peak[3], seen.at_peak[4] + unseen
    account.growing_bytes, account.batch_growing_bytes = seen.growing, seen.batch_growing
    account.batch_peak_bytes = seen.batch_peak + unseen
    account.batch_size = _probe.graph_streak()[3] or None
    account.send()
    lines: Counter[int] = Counter()
    layers: Counter[str] = Counter()
    for line, layer, size in seen.holders:
        lines[line] += size if line else 0
        layers[layer] += size if layer else 0
    for line, size in (+lines).most_common(_MOST_HOLDERS):
        notes.MemoryHolder(bytes=size).send(line)
    for layer, size in (+layers).most_common(_MOST_HOLDERS):
        notes.MemoryHolder(bytes=size, layer=layer).send()

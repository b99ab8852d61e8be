"""The probe's adapter for MPS, on the simulated Mac and under a clock of the test's. test_simulator.py runs these."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from simulated_cases import configure, truth

from torchpulse import _devices
from torchpulse._devices import mps
from torchpulse._guest import guard


class Loop:
    """Its steps take 50 ms, and each one's loss is half its number."""

    def __init__(self, pytorch=torch):
        self.losses, self.now = {}, 0.0
        mps._probe = SimpleNamespace(loss=self.losses.__setitem__, want_wait=lambda: None)
        mps.time = SimpleNamespace(monotonic=lambda: self.now, sleep=self.sleep)
        self.adapter = _devices.adapter_for(pytorch, torch.device("mps"))

    def sleep(self, seconds):
        self.now += seconds

    def train(self, steps, each=lambda step, loss: None, outputs=1):
        for step in range(1, steps + 1):
            loss = torch.full((outputs,), step / 2, device="mps")[0]
            assert self.adapter.keep_loss(loss, step)
            self.now += 0.05
            self.adapter.tick(step)
            each(step, loss)

    def finish(self):
        """Until the simulator's arithmetic is done, the test's clock must not run out."""
        mps.time.sleep = lambda seconds: None
        self.adapter.finish()


def halves(steps):
    return {step: step / 2 for step in range(1, steps + 1)}


def as_of(release):
    """PyTorch without the calls that this release lacks, and with a trap for the one that it has but cannot serve."""
    added = {"recommended_max_memory": (2, 5), "get_name": (2, 9), "get_core_count": (2, 9)}

    def older(module):
        return SimpleNamespace(**{name: it for name, it in vars(module).items() if release >= added.get(name, ())})

    pytorch = older(torch)
    pytorch.__version__ = "{}.{}.0".format(*release)
    pytorch.mps, pytorch.backends = older(torch.mps), SimpleNamespace(mps=older(torch.backends.mps))
    if release < (2, 6):
        del pytorch.accelerator
    elif release < (2, 13):
        pytorch.accelerator = SimpleNamespace(max_memory_allocated=lambda: pytest.fail("it is no DeviceAllocator"))
    return pytorch


def case_each_release_gives_what_it_has():
    torch.empty(2**20, device="mps")
    for release in [(2, minor) for minor in range(1, 17)]:
        loop = Loop(as_of(release))
        peak = 4 * 2**20 if release >= (2, 13) else None
        assert loop.adapter.memory() == (truth().allocated_bytes, truth().driver_bytes, peak, None)
        facts = loop.adapter.describe()
        assert facts["name"] == ("Apple M0" if release >= (2, 9) else None)
        assert facts["memory_limit_bytes"] == (6 * 2**30 if release >= (2, 5) else None)
        loop.train(3)
        loop.finish()
        assert loop.losses == halves(3)


def case_a_loss_that_the_script_reads_costs_nothing():
    loop = Loop()
    loop.train(300, lambda step, loss: loop.adapter.after_wait(loss, loss.item()))
    assert loop.losses == halves(300)
    assert (truth().waits, truth().kernels) == (300, 600)  # the script's own: a fill and a read in each step


def case_other_losses_are_read_only_after_the_scripts_own_waits():
    loop = Loop()
    waits = []

    def each(step, loss):
        if step % 25 == 0 or step == 490:
            waits.append(truth().waits)
            loop.adapter.after_wait(None, torch.mps.synchronize())

    with mock.patch.object(torch, "stack", wraps=torch.stack) as stack:
        loop.train(500, each)
    assert loop.losses == halves(500)
    assert waits == list(range(0, 2 * len(waits), 2))  # the script's, and one read that follows it at once
    assert len({len(call.args[0]) for call in stack.call_args_list}) == 1  # each length would be a new graph


def case_a_script_that_never_waits_is_rarely_made_to():
    loop = Loop()
    waits_so_far = set()
    loop.train(1000, lambda step, loss: waits_so_far.add(truth().waits))
    assert len(waits_so_far - {0}) <= 5 and len(loop.losses) >= 800


def case_holding_a_loss_asks_nothing_of_the_gpu():
    Loop().train(10)
    assert (truth().kernels, truth().commits, truth().waits) == (10, 0, 0)


def case_a_stuck_gpu_does_not_hold_up_the_exit():
    configure(bandwidth=1e-12)
    loop = Loop()
    loop.train(3)
    loop.adapter.finish()
    assert loop.losses == {} and loop.now < 5


def case_a_loss_changed_in_place_is_absent():
    def each(step, loss):
        if step in (2, 3):
            loss *= 4
        if step == 3:
            loop.adapter.after_wait(loss, loss.item())

    loop = Loop()
    loop.train(4, each)
    loop.finish()
    assert loop.losses == {1: 0.5, 4: 2}


def case_the_scripts_own_deferred_error_is_not_swallowed():
    loop = Loop()
    loop.adapter.tick = guard.guarded(loop.adapter.tick)
    table, good, bad = torch.ones(1, 3, device="mps"), torch.tensor([[0]]).to("mps"), torch.tensor([[7]]).to("mps")
    table.gather(1, good), table.gather(1, bad)
    with pytest.raises(RuntimeError, match="out of bounds"):
        loop.train(1000)


def case_a_loss_in_a_large_buffer_is_not_kept_alive():
    loop = Loop()
    loop.train(10, outputs=2**18)
    assert torch.mps.current_allocated_memory() < 2**20 + 10 * 1024
    loop.finish()
    assert loop.losses == halves(10)

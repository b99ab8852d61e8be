import weakref
from types import SimpleNamespace

import pytest
from mps_stand_in import Gpu, Tensor

from torchpulse import _devices
from torchpulse._devices import mps
from torchpulse._guest import guard

RELEASES = [(2, minor) for minor in range(1, 17)]


@pytest.fixture
def world(monkeypatch):
    world = SimpleNamespace(losses={}, now=0.0)
    monkeypatch.setattr(mps, "_probe", SimpleNamespace(loss=world.losses.__setitem__, want_wait=lambda: None))

    def sleep(seconds):
        world.now += seconds

    monkeypatch.setattr(mps, "time", SimpleNamespace(monotonic=lambda: world.now, sleep=sleep))

    def start(release=(2, 14)):
        world.gpu = Gpu(release)
        return _devices.adapter_for(world.gpu.torch, Tensor.device)

    def train(adapter, steps, each=lambda step, loss: None):
        for step in range(1, steps + 1):
            loss = world.gpu.compute(step / 2)
            assert adapter.keep_loss(loss, step)
            world.now += 0.05
            adapter.tick(step)
            each(step, loss)

    world.start, world.train = start, train
    return world


@pytest.mark.parametrize("release", RELEASES)
def test_each_release_gives_what_it_has(world, release):
    adapter = world.start(release)
    assert adapter.memory() == (100, 900, 400 if release >= (2, 13) else None, None)
    facts = adapter.describe()
    assert facts["name"] == ("Apple M2 Pro" if release >= (2, 9) else None)
    assert facts["memory_limit_bytes"] == (12_000 if release >= (2, 5) else None)
    world.train(adapter, 3)
    adapter.finish()
    assert world.losses == {1: 0.5, 2: 1, 3: 1.5}


def test_a_loss_that_the_script_reads_costs_nothing(world):
    adapter = world.start()
    world.train(adapter, 500, lambda step, loss: adapter.after_wait(loss, loss.tolist()))
    assert (len(world.losses), world.gpu.stalls, world.gpu.graphs) == (500, 500, set())


def test_other_losses_are_read_only_after_the_scripts_own_waits(world):
    adapter = world.start()
    world.train(adapter, 500, lambda step, loss: step % 25 or adapter.after_wait(None, world.gpu.wait()))
    assert world.losses == {step: step / 2 for step in range(1, 501)}
    assert world.gpu.stalls == 20
    assert len(world.gpu.graphs) == 1


def test_a_script_that_never_waits_is_rarely_made_to(world):
    world.train(world.start(), 1000)
    assert world.gpu.stalls <= 5 and len(world.losses) >= 800


def test_a_stuck_gpu_does_not_hold_up_the_exit(world):
    adapter = world.start()
    world.train(adapter, 3)
    assert world.gpu.commits == 0
    world.gpu.stuck = True
    adapter.finish()
    assert world.losses == {} and world.now < 5


def test_a_loss_changed_in_place_is_absent(world):
    adapter = world.start()
    world.train(adapter, 3, lambda step, loss: setattr(loss.storage, "version", step == 2))
    adapter.finish()
    assert set(world.losses) == {1, 3}


def test_the_scripts_own_deferred_error_is_not_swallowed(world):
    adapter = world.start()
    adapter.tick = guard.guarded(adapter.tick)
    world.gpu.deferred_error = RuntimeError("index out of range")
    with pytest.raises(RuntimeError, match="index out of range"):
        world.train(adapter, 1000)


def test_a_loss_in_a_large_buffer_is_not_kept_alive(world):
    adapter = world.start()
    buffers = []
    for step in range(1, 11):
        loss = world.gpu.compute(0.5)
        loss.storage.nbytes = lambda: 2**26
        buffers.append(weakref.ref(loss.storage.nbytes))
        adapter.keep_loss(loss, step)
    assert sum(buffer() is not None for buffer in buffers) == 1
    adapter.finish()
    assert len(world.losses) == 10

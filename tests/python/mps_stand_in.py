"""Behaves as PyTorch's MPS back end does in each release, and fails on any call that is unsafe there."""

import threading
from types import SimpleNamespace


class Forbidden(BaseException):
    """Not an Exception, so that no guard can swallow it."""


def forbidden(name):
    def call(*args, **kwargs):
        raise Forbidden(name)

    return call


class Tensor:
    device = SimpleNamespace(type="mps")
    double = forbidden("float64")
    to = cpu = copy_ = forbidden("a copy, which is unsafe unless it blocks")

    def __init__(self, gpu, value, storage=None):
        self.gpu, self.value = gpu, value
        self.storage = storage or SimpleNamespace(version=0, nbytes=lambda: 4)

    _version = property(lambda self: self.storage.version)

    def detach(self):
        return Tensor(self.gpu, self.value, self.storage)

    def untyped_storage(self):
        return self.storage

    def clone(self):
        return self.gpu.compute(self.value)

    def is_inference(self):
        return False

    def data_ptr(self):
        return id(self.storage)

    def float(self):
        return self

    def reshape(self, shape):
        return self

    def tolist(self):
        self.gpu.wait()
        return self.value


class Gpu:
    """Counts the waits that found work in the queue, and the graphs that were compiled."""

    def __init__(self, release):
        self.thread = threading.get_ident()
        self.queued = False
        self.stalls = 0
        self.graphs = set()
        self.deferred_error = None
        self.stuck = False
        self.commits = 0
        mps = SimpleNamespace(
            current_allocated_memory=lambda: 100,
            driver_allocated_memory=lambda: 900,
            synchronize=self.wait,
            Event=self.event,
            empty_cache=forbidden("empty_cache"),
        )
        self.torch = SimpleNamespace(
            __version__="{}.{}.0".format(*release),
            mps=mps,
            stack=self.stack,
            backends=SimpleNamespace(mps=SimpleNamespace()),
        )
        if release >= (2, 5):
            mps.recommended_max_memory = lambda: 12_000
        if release >= (2, 6):
            self.torch.accelerator = SimpleNamespace()
        if release >= (2, 9):
            self.torch.backends.mps = SimpleNamespace(get_name=lambda: "Apple M2 Pro", get_core_count=lambda: 19)
            self.torch.accelerator.max_memory_allocated = forbidden("Allocator for mps is not a DeviceAllocator")
        if release >= (2, 13):
            self.torch.accelerator.max_memory_allocated = lambda: 400

    def touch(self):
        if threading.get_ident() != self.thread:
            raise Forbidden("a second thread")

    def compute(self, value):
        self.queued = True
        return Tensor(self, value)

    def stack(self, tensors):
        self.touch()
        self.graphs.add(len(tensors))
        return Tensor(self, [tensor.value for tensor in tensors])

    def event(self):
        """Recording one commits the command buffer, and its other calls can hang."""

        def record():
            self.commits += 1

        def query():
            self.queued = self.queued and self.stuck
            return not self.queued

        return SimpleNamespace(record=record, query=query)

    def wait(self):
        self.touch()
        if self.stuck:
            raise Forbidden("a wait that never ends")
        self.stalls += self.queued
        self.queued = False
        error, self.deferred_error = self.deferred_error, None
        if error:
            raise error

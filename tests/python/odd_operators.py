"""A training loop that uses every odd kind of tensor. A close look reads their fields, and must survive them."""

import contextlib
import copy
import pickle
import threading
import warnings

import numpy
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

warnings.simplefilter("ignore")


class Subclass(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape)
        wrapper.inner = inner
        return wrapper

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return function(*(it.inner if isinstance(it, Wrapper) else it for it in args), **kwargs or {})


def emptied(x):
    x = x.clone()
    x.untyped_storage().resize_(0)
    x.untyped_storage().resize_(x.numel() * 4)
    return x.zero_()


def swapped(x):
    y = x.clone()
    y.data = torch.ones(3)
    return y.set_(torch.ones(70_000)).resize_(140_000).zero_().set_()


def failing(x):
    with contextlib.suppress(RuntimeError):
        x @ torch.ones(3, 3)
    return x


def on_a_thread(x):
    kept = [x.clone() for _ in range(4)]
    thread = threading.Thread(target=lambda: (kept.pop() * 2, kept.clear()))
    thread.start()
    thread.join()
    return x


USES = [
    lambda x: torch.sparse.mm(x.to_sparse(), x),
    lambda x: x.to_sparse_csr() @ x,
    lambda x: torch.nested.nested_tensor([x, x[:3]]).relu().unbind()[1],
    lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).dequantize(),
    lambda x: torch.fft.fft(x).conj().resolve_conj().abs(),
    lambda x: x.view(2, 2, 2, 2, 2, 2, 1).exp().sum(),
    lambda x: torch.ones((x.to("meta") @ x.to("meta")).shape),
    lambda x: torch.mm(x, x, out=torch.empty(0)),
    lambda x: (x.as_subclass(Subclass) @ x).as_subclass(torch.Tensor),
    lambda x: torch.mm(Wrapper(x), Wrapper(x)),
    lambda x: torch.func.vmap(torch.func.grad(lambda row: row.sin().sum()))(x),
    lambda x: torch.func.functionalize(lambda it: it.clone().add_(1))(x),
    lambda x: torch.func.jvp(torch.tanh, (x,), (x,))[1],
    lambda x: torch.from_numpy(numpy.ones(5, "f")) + x.clone().share_memory_()[0, :5],
    lambda x: pickle.loads(pickle.dumps(copy.deepcopy(x))),
    lambda x: torch.cat(torch._foreach_add([x, x[:0]], 1)),
    lambda x: torch.inference_mode()(torch.matmul)(x, x).clone(),
    lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None]) + torch.einsum("ij,jk", x, x),
    lambda x: F.conv_transpose1d(x[None], x[..., None]) + torch.matmul(x[0], x[0]),
    emptied,
    swapped,
    failing,
    on_a_thread,
]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.linear = nn.Embedding(8, 8, sparse=True), nn.Linear(8, 8)

    def forward(self, ids):
        x = checkpoint(self.linear, self.embed(ids), use_reentrant=True)
        return checkpoint(self.linear, x, use_reentrant=False), sum(float(use(x.detach()).sum()) for use in USES)


torch.manual_seed(0)
model = Net()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(12):
    output, total = model(torch.arange(8))
    optimizer.zero_grad()
    output.square().mean().backward()
    optimizer.step()
    print(total)

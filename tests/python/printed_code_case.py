"""Trains with each recipe, and with the plain PyTorch that tune prints for it. Prints, as JSON, what each showed.

Usage: printed_code_case.py FILE, which holds a list of {"settings": ..., "code": [line, ...]}.
"""

import json
import re
import sys
import warnings

import torch
from forked import in_a_fork
from torch.utils.data import DataLoader, Dataset, get_worker_info

import torchpulse

STEP_MARK = "# In each training step:"
PLAIN_STEP = ["outputs = model(inputs)", "loss = loss_function(outputs, targets)"]
PLAIN_UPDATE = ["loss.backward()", "optimizer.step()"]


class Images(Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, index):
        image = torch.randn(2, 4, 4, generator=torch.Generator().manual_seed(index))
        # One batch makes float16 gradients overflow.
        target = torch.full((3, 4, 4), 1e3 if index == 13 else 1.0)
        return image, target, getattr(get_worker_info(), "num_workers", 0)


class Model(torch.nn.Conv2d):
    def forward(self, inputs):
        self.seen = [inputs.is_contiguous(), torch.compiler.is_compiling()]
        return super().forward(inputs)


def merged(line, own_lines):
    """A printed call with `...` stands for the script's own call with more arguments."""
    name = line.partition(" = ")[0]
    if "(..., " not in line:
        return line
    own = own_lines[name].partition("(")[2].removesuffix(")")
    return line.replace("...", re.sub(r", batch_size=4", "", own) if "batch_size" in line else own)


def train(code):
    own_lines = {
        "loader": "loader = DataLoader(Images(), batch_size=4)",
        "optimizer": "optimizer = torch.optim.AdamW(model.parameters(), 0.01)",
    }
    torch.manual_seed(0)
    names = globals() | {"model": Model(2, 3, 1), "device": torch.device("cpu"), "DataLoader": DataLoader}
    names["loss_function"] = torch.nn.functional.mse_loss
    mark = code.index(STEP_MARK) if STEP_MARK in code else len(code)
    step = code[mark + 1 :] or PLAIN_STEP
    if not any("backward" in line for line in step):
        step = step + PLAIN_UPDATE
    exec("\n".join([*own_lines.values(), *(merged(line, own_lines) for line in code[:mark])]), names)
    model, loader, optimizer = names["model"], names["loader"], names["optimizer"]
    for inputs, targets, workers in loader:
        optimizer.zero_grad()
        names |= {"inputs": inputs, "targets": targets, "workers": workers}
        exec("\n".join(step), names)
    return {
        "weights": model.weight.flatten().tolist(),
        "inside": model.seen,
        "outputs": [str(names["outputs"].dtype), names["outputs"].shape, names["outputs"].stride()],
        "workers": names["workers"].tolist(),
        "loader": [loader.prefetch_factor, loader.persistent_workers],
        "fused": optimizer.param_groups[0]["fused"],
        "threads": [torch.get_num_threads(), torch._C._is_multithreading_enabled()],
        "backends": [torch.backends.cudnn.benchmark, torch.backends.cuda.matmul.allow_tf32],
    }


def train_with(settings, code):
    if settings:
        torchpulse.apply(settings)
    return train(code)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.optim.SGD([torch.ones(1)], lr=1).step()  # imports what every fork would
    with open(sys.argv[1]) as file:
        cases = json.load(file)
    pairs = [[in_a_fork(train_with, case["settings"], []), in_a_fork(train_with, None, case["code"])] for case in cases]
    print(json.dumps({"plain": in_a_fork(train_with, None, []), "pairs": pairs}))

"""What each setting does to a script."""

import contextlib
import copy
import gc
import io
import os
import pickle
import sys
import weakref

import torch
from forked_cases import run_cases
from torch import nn
from torch.utils.data import DataLoader

import torchpulse
from torchpulse import _recipe
from torchpulse._trial.agreement import Agreement


class Probe(nn.Linear):
    def forward(self, inputs):
        outputs = super().forward(inputs)
        self.dtype_inside = outputs.dtype
        return {"logits": outputs, "extra": (outputs, None)}


def train(model, optimizer, micro_batches=1):
    for step in range(5):
        optimizer.zero_grad()
        for part in range(micro_batches):
            model(torch.full((2, 4), 1.0 + step + part)).square().mean().backward()
        optimizer.step()
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def case_bf16_stays_inside_the_model():
    torchpulse.apply({"precision": "bf16"})
    model = Probe(4, 4)
    outputs = model(torch.ones(4))
    assert model.dtype_inside == torch.bfloat16
    assert outputs["logits"].dtype == outputs["extra"][0].dtype == model.weight.dtype == torch.float32
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        nn.init.zeros_(twin.weight), nn.init.zeros_(twin.bias)
        assert not twin(torch.ones(4))["logits"].any() and twin.dtype_inside == torch.bfloat16


def case_copies_of_a_module_with_its_own_state_are_independent():
    torchpulse.apply({"channels_last": True})
    model = nn.LSTM(2, 2)
    assert model(torch.ones(1, 2))[0].any()
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        for parameter in twin.parameters():
            nn.init.zeros_(parameter)
        assert not twin(torch.ones(1, 2))[0].any()


def case_cuda_autocast_acts_on_the_device_in_use():
    if torch.cuda.is_available():
        return
    torchpulse.apply({"precision": "bf16"})
    square = torch.ones(2, 2)
    with torch.cuda.amp.autocast():
        assert (square @ square).dtype == torch.bfloat16
        with torch.autocast("cuda", enabled=False):
            assert (square @ square).dtype == torch.float32


def case_fp16_keeps_gradients_that_would_underflow():
    if torch.__version__ < "2.3":
        return
    model = nn.Linear(4, 1, bias=False)
    torchpulse.apply({"precision": "fp16"})
    for _ in range(2):
        (1e-9 * model(torch.ones(1, 4)).sum()).backward()
    assert torch.allclose(model.weight.grad, torch.full((1, 4), 2e-9), rtol=0.02, atol=0)
    (1e6 * model(torch.ones(1, 4)).sum()).backward()
    assert not model.weight.grad.any()


def case_fused_optimizers_take_the_same_steps_also_from_a_checkpoint():
    kinds = (torch.optim.Adam, torch.optim.AdamW, lambda weights: torch.optim.SGD(weights, lr=0.01, momentum=0.9))
    models = [nn.Linear(4, 2) for _ in kinds]
    pairs = [(model, kind(model.parameters())) for model, kind in zip(models, kinds, strict=True)]
    for pair in pairs:
        train(*pair)
    twins = copy.deepcopy(pairs)
    expected = [train(*pair) for pair in pairs]
    torchpulse.apply({"fused_optimizer": True})
    for (model, optimizer), weights in zip(twins, expected, strict=True):
        assert torch.allclose(train(model, optimizer), weights, atol=1e-6)
        assert bool(optimizer.param_groups[0].get("fused")) == (torch.__version__ >= "2.4")


def case_channels_last_leaves_weights_and_outputs_as_they_were():
    torchpulse.apply({"channels_last": True})
    model = nn.Sequential(nn.Conv2d(3, 4, 3))
    inside = []
    model[0].register_forward_hook(lambda module, inputs, output: inside.append(output))
    assert model(torch.ones(2, 3, 8, 8)).is_contiguous() and model[0].weight.is_contiguous()
    assert inside[0].is_contiguous(memory_format=torch.channels_last)


def case_the_cpu_stands_in_for_any_gpu():
    torchpulse.apply({"device": "cpu"})
    saved = io.BytesIO()
    torch.save(torch.ones(1), saved)
    tensors = (
        torch.randn(2, device="cuda:0"),
        torch.ones(2).to(torch.device("mps"), torch.float16),
        nn.Linear(1, 1).cuda().to("cuda").weight,
        torch.load(io.BytesIO(saved.getvalue()), map_location="cuda"),
    )
    assert {tensor.device.type for tensor in tensors} == {"cpu"} and tensors[1].dtype == torch.float16
    started = torch.cuda.is_initialized()
    torch.cuda.synchronize()
    assert torch.cuda.is_initialized() == started


def case_batch_size_replaces_only_the_training_size():
    torchpulse.apply({"settings": {"batch_size": 8}, "batch_replaces": 4})
    assert [DataLoader(range(9), size).batch_size for size in (4, 1, None)] == [8, 1, None]


def case_apply_sets_the_flag_and_refuses_by_name():
    try:
        torchpulse.apply({"num_worker": 2})
        raise AssertionError("accepted")
    except ValueError as error:
        assert "'num_worker' is not a setting" in str(error)
    sys.argv[:] = ["train.py", "--size=4"]
    torchpulse.apply({"settings": {"batch_size": 8}, "batch_flag": "--size"})
    assert sys.argv == ["train.py", "--size=8"]


def case_forced_collections_are_thinned_until_memory_grows():
    torchpulse.apply({"gc_collect": False})
    full = []
    gc.callbacks.append(lambda phase, info: full.append(phase) if info["generation"] == 2 else None)
    gc.disable()
    counts, kept = [], []
    for step in range(12):
        if step == 8:
            kept.append(b"x" * (600 << 20))
        gc.collect()
        counts.append(full.count("stop"))
    assert counts[7] == 1 and counts[11] == 5
    gc.collect()  # another line
    assert full.count("stop") == 6


def case_anomaly_detection_is_off_but_nan_still_raises():
    torchpulse.apply({"detect_anomaly": False})
    weight = nn.Parameter(torch.ones(2))
    optimizer = torch.optim.SGD([weight], 0.5)
    torch.autograd.set_detect_anomaly(True)
    with torch.autograd.detect_anomaly():
        assert not torch.is_anomaly_enabled()
        weight.sum().backward()
    optimizer.step()
    try:
        (weight - 0.5).abs().sqrt().sum().backward()
    except RuntimeError as error:
        assert "nan" in str(error) and torch.is_anomaly_enabled()
    else:
        raise AssertionError("the NaN went unnoticed")


def case_a_nan_that_raises_is_not_left_in_the_gradients_of_a_loop_without_an_optimizer():
    torchpulse.apply({"detect_anomaly": False})
    weight = nn.Parameter(torch.zeros(2))
    with contextlib.suppress(RuntimeError), torch.autograd.detect_anomaly():
        weight.square().sum().sqrt().backward()
        raise AssertionError("the NaN went unnoticed")
    assert weight.grad.tolist() == [0, 0]


def case_garbage_stays_small_in_a_script_that_needs_its_collections():
    class Cycle:
        def __init__(self, held):
            self.held, self.itself = held, self
            alive.add(self)

    torchpulse.apply({"gc_collect": False})
    gc.disable()
    assert b"x" * (600 << 20)  # an earlier peak
    for make, most in ((lambda: b"x" * (40 << 20), 3), (lambda: open(os.devnull), 40)):
        alive, counts = weakref.WeakSet(), []
        for _ in range(3 * most):
            kept = Cycle(make())  # it outlives a collection of the youngest
            gc.collect()
            counts.append(len(alive))
        assert kept in alive and 1 < max(counts) <= most, counts


def case_channels_last_lets_a_model_write_to_its_argument():
    class Filling(nn.Conv2d):
        def forward(self, batch):
            batch["scores"] = super().forward(batch["images"])

    torchpulse.apply({"channels_last": True})
    batch = {"images": torch.ones(2, 3, 4, 4)}
    Filling(3, 1, 1)(batch)
    assert batch["scores"].shape == (2, 1, 4, 4)


def case_outputs_are_compared_on_inputs_with_the_scripts_own_strides():
    class Noting(nn.Linear):
        def forward(self, *inputs):
            seen.append([(one.stride(), one.tolist()) for one in inputs])
            return super().forward(sum(inputs))

    torchpulse.apply({"precision": "bf16"})
    seen, agreement, model = [], Agreement(), Noting(4, 4)
    agreement.collect(True)
    model(torch.randn(3, 5)[:, 1:], torch.randn(4).expand(3, 4), torch.randn(4, 3).t())
    assert len(agreement.measure()) == 1 and seen[1] == seen[2] == seen[0]


def case_cures_hold_against_the_scripts_own_calls():
    torchpulse.apply({"max_threads": 2, "cudnn_benchmark": False})
    torch.backends.cudnn.benchmark = True
    torch.set_num_threads(64)
    assert torch.get_num_threads() == 2 and not torch.backends.cudnn.benchmark
    torch.set_num_threads(1)
    assert torch.get_num_threads() == 1


def case_launches_are_unblocked_before_cuda_starts():
    if not hasattr(torch._C, "_cuda_getDeviceCount"):
        return
    torchpulse.apply({"launch_blocking": False})
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
    torch.cuda.is_available()
    assert "CUDA_LAUNCH_BLOCKING" not in os.environ


def case_a_line_empties_the_cache_only_now_and_then():
    flushes = []
    torch.cuda.empty_cache = lambda: flushes.append(1)
    torchpulse.apply({"empty_cache": False})
    for _ in range(10):
        torch.cuda.empty_cache()
    assert len(flushes) == 1


def case_memory_that_a_duels_other_side_takes_back_is_no_growth():
    flushes, held = [], []
    torch.cuda.empty_cache = lambda: flushes.append(step)
    torchpulse.apply({"empty_cache": False})
    for step in range(10):
        if step in (4, 8):  # the first step after the switch, and a leak
            held.append(b"x" * (400 << 20))
        if step == 3:
            _recipe.switch({"empty_cache": False, "fused_optimizer": True})
        torch.cuda.empty_cache()
    assert flushes == [0, 8, 9]


def case_attention_is_preferred_only_inside_the_model():
    if not hasattr(torch._C, "_get_sdp_priority_order"):
        return
    torchpulse.apply({"attention": "cudnn"})
    model, own, seen = nn.Linear(2, 2), torch._C._get_sdp_priority_order(), []
    model.register_forward_hook(lambda *_: seen.extend(torch._C._get_sdp_priority_order()))
    model(torch.ones(2))
    assert int(seen[0]) == int(torch._C._SDPBackend.CUDNN_ATTENTION) and len(seen) == len(own)
    assert torch._C._get_sdp_priority_order() == own


if __name__ == "__main__":
    run_cases(globals())

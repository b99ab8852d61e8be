"""What the simulated Mac promises. test_simulator.py runs these."""

import io
import os
import re
import time
import warnings
from pathlib import Path

import pytest
import torch
from simulated_cases import configure, truth
from simulated_mac.machine import Machine
from torch import nn

MIB = 2**20


def ones(*shape):
    return torch.ones(*shape, device="mps")


def losses_on(device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 5)).to(device)
    torch.manual_seed(1)
    losses = []
    for _ in range(5):
        images, labels = torch.randn(8, 3, 8, 8, device=device), torch.randint(5, (8,), device=device)
        loss = nn.functional.cross_entropy(model(images), labels)
        model.zero_grad()
        loss.backward()
        for weight in model.parameters():
            weight.data -= 0.1 * weight.grad
        losses.append(loss.detach())
    return torch.stack(losses).tolist()


def case_mps_is_the_only_accelerator():
    assert torch.accelerator.current_accelerator(check_available=True).type == "mps"
    assert not torch.cuda.is_available() and torch.version.cuda is None
    with pytest.raises(AssertionError, match="Torch not compiled with CUDA enabled"):
        torch.ones(1).cuda()
    with pytest.raises(RuntimeError, match="same device"):
        ones(2) + torch.ones(2)


def case_training_gives_the_cpus_losses():
    assert losses_on("mps") == losses_on("cpu")


def case_a_saved_tensor_comes_back_on_the_gpu():
    torch.save(ones(3).cumsum(0), file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert (str(loaded.device), loaded.tolist()) == ("mps:0", [1, 2, 3])


def case_an_operator_returns_at_once_and_costs_time_by_its_work():
    configure(gflops=1e-6, half_speedup=4)
    matrix = ones(100, 100)
    for _ in range(2):
        matrix @ matrix
    matrix.half() @ matrix.half()
    seconds = [(buffer.end_ns - buffer.start_ns) / 1e9 for buffer in Machine().buffers()]
    assert seconds == pytest.approx([2000, 2000, 500])
    assert time.monotonic_ns() < Machine().buffers()[0].end_ns and truth().waits == 0


def case_each_kind_of_read_waits_for_the_queue():
    configure(gflops=0.1)
    matrix = ones(100, 100)
    reads = {
        "item": lambda: matrix[0, 0].item(),
        "download": matrix.cpu,
        "upload": lambda: torch.ones(1).to("mps"),
        "mask": lambda: matrix[matrix > 0],
        "nonzero": matrix.nonzero,
        "synchronize": torch.mps.synchronize,
        "empty_cache": torch.mps.empty_cache,
    }
    for name, read in reads.items():
        stalls = truth().stalls
        matrix @ matrix
        matrix + 1
        read()
        assert time.monotonic_ns() >= Machine().buffers()[-1].end_ns, name
        assert truth().stalls > stalls and sum(buffer.kernels for buffer in Machine().buffers()) == truth().kernels, (
            name
        )


def kernels_of_buffers(kernels):
    vector = torch.empty(4, device="mps")
    for _ in range(kernels):
        vector.add_(1)
    return [buffer.kernels for buffer in Machine().buffers()]


def case_sixteen_kernels_fill_a_command_buffer():
    assert kernels_of_buffers(40) == [16, 16]
    torch.mps.Event().record()
    assert kernels_of_buffers(0) == [16, 16, 8] and truth().waits == 0


def case_a_crowded_queue_is_not_committed_by_the_count():
    configure(bandwidth=1e-9)
    assert kernels_of_buffers(1000) == [16] * 32


def case_older_releases_commit_only_at_a_wait():
    configure(commit_every=0)
    assert kernels_of_buffers(100) == []
    torch.mps.synchronize()
    assert kernels_of_buffers(0) == [100]


def case_the_host_runs_at_most_64_buffers_ahead():
    configure(gflops=1)
    matrix = ones(100, 100)
    for _ in range(100):
        matrix @ matrix
    buffers = Machine().buffers()
    assert all(later.committed_ns >= earlier.end_ns for earlier, later in zip(buffers, buffers[64:], strict=False))
    assert len(buffers) == 100


def case_a_kernels_error_comes_at_the_next_wait():
    table, good, bad = ones(3), torch.tensor([0]).to("mps"), torch.tensor([7]).to("mps")
    table[good], table[bad]
    with pytest.raises(IndexError, match="out of bounds"):
        torch.mps.synchronize()
    torch.mps.synchronize()


def case_there_is_no_float64():
    for make in (ones(1).double, lambda: torch.ones(1, dtype=torch.float64).to("mps")):
        with pytest.raises(TypeError, match="the MPS framework doesn't support float64"):
            make()


def case_a_missing_kernel_raises():
    with pytest.raises(NotImplementedError, match="'aten::_pdist_forward' is not currently implemented for the MPS"):
        torch.pdist(ones(3, 2))


def case_a_fallback_waits_and_warns_once():
    table, rows = 3 * ones(2, 1), torch.tensor([0]).to("mps")
    waits = truth().waits
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            torch.embedding_renorm_(table, rows, 1.0, 2.0)  # it falls back even without the variable
    (warning,) = caught
    assert "'aten::embedding_renorm_' is not currently supported on the MPS backend" in str(warning.message)
    assert truth().waits == waits + 3
    assert table.flatten().tolist() == pytest.approx([1, 3])


def megabytes(count):
    return torch.empty(count * MIB, dtype=torch.uint8, device="mps")


def case_memory_ends_at_the_high_watermark():
    configure(memory=80 * MIB)
    assert torch.mps.recommended_max_memory() == 60 * MIB
    kept = [megabytes(10) for _ in range(10)]
    assert torch.mps.current_allocated_memory() == 10 * MIB * len(kept)
    with pytest.raises(RuntimeError, match=r"MPS backend out of memory \(MPS allocated: 100.00 MiB.* 102.00 MiB\)"):
        megabytes(10)
    with pytest.raises(RuntimeError, match="Invalid buffer size: 50.00 MiB"):
        megabytes(50)


def case_new_shapes_grow_the_caches():
    for size in (1, 2, 4, 8, 8, 8):
        megabytes(size)
    assert (torch.mps.current_allocated_memory(), torch.mps.driver_allocated_memory()) == (0, 16 * MIB)
    torch.mps.empty_cache()
    assert torch.mps.driver_allocated_memory() == MIB
    for size in (2, 3, 4, 4, 2):
        ones(size, 2) @ ones(2, 2)
    assert truth().graphs == 3


def case_a_fork_cannot_use_its_parents_gpu():
    vector = ones(2)
    torch.mps.synchronize()
    if os.fork() == 0:
        try:
            vector.sum().item()
        except RuntimeError as error:
            os._exit(3 if "forked" in str(error) else 1)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 3


def case_workers_are_spawned_and_share_through_files():
    dataset = torch.utils.data.TensorDataset(torch.arange(4))
    batches = iter(torch.utils.data.DataLoader(dataset, 4, num_workers=1, persistent_workers=True))
    (batch,), (worker,) = next(batches), batches._workers
    assert batch.tolist() == [0, 1, 2, 3]
    assert "multiprocessing.spawn" in Path(f"/proc/{worker.pid}/cmdline").read_text()
    # The other strategy removes a file's name at once, and passes its descriptor.
    assert re.search(rf"/torch_{worker.pid}_\w+$", Path("/proc/self/maps").read_text(), re.M)
    batches._shutdown_workers()

"""What the workers that a recipe adds do to a script."""

import functools
import multiprocessing.connection
import os
import random
import signal
import tempfile
import threading
import time
from pathlib import Path

import numpy
import torch
from forked_cases import run_cases
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

import torchpulse
from torchpulse._recipe import status


class Epochs(Dataset):
    def __init__(self):
        self.epoch, self.random = 0, numpy.random.default_rng(0)

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index, self.epoch, self.random.random(), os.getpid()


def case_workers_keep_the_samples_and_see_the_epoch():
    torchpulse.apply({"num_workers": 2, "persistent_workers": True})
    loader = DataLoader(Epochs(), batch_size=2, shuffle=True)
    passes = []
    for epoch in (0, 0, 1):
        loader.dataset.epoch = epoch
        indices, epochs, draws, pids = (torch.cat(column).tolist() for column in zip(*loader, strict=True))
        assert sorted(indices) == list(range(8)) and set(epochs) == {epoch} and len(set(draws)) == 8
        passes.append(set(pids))
    assert len(passes[0]) == 2 and passes[0] == passes[1] != passes[2]


def case_loaders_that_workers_would_change_keep_none():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(range(4))

    class Cursor(Dataset):
        position = -1

        def __len__(self):
            return 4

        def __getitem__(self, _):
            self.position += 1
            return self.position

    class Pinned(Cursor):
        pid = os.getpid()

        def __getitem__(self, index):
            assert os.getpid() == self.pid
            return index

    torchpulse.apply({"num_workers": 2})
    for dataset in (Stream(), Cursor(), Pinned()):
        loader = DataLoader(dataset, batch_size=None)
        assert list(loader) == [0, 1, 2, 3] and loader.num_workers == 0


class Calls(Dataset):
    def __init__(self, read, **state):
        self.read = read
        vars(self).update(state)

    def __len__(self):
        return 24

    def __getitem__(self, index):
        return self.read(self, index)


def case_state_in_files_is_neither_skipped_nor_repeated():
    def count(dataset, _):
        number = int(dataset.path.read_text())
        dataset.path.write_text(str(number + 1))
        return number

    torchpulse.apply({"num_workers": 2})
    with tempfile.TemporaryDirectory() as folder:
        counter, stream = Path(folder, "counter"), Path(folder, "stream")
        counter.write_text("0")
        stream.write_bytes(bytes(range(24)))
        by_descriptor = Calls(lambda dataset, _: os.read(dataset.file, 1)[0], file=os.open(stream, os.O_RDONLY))
        for dataset in (Calls(count, path=counter), by_descriptor):
            assert torch.cat(list(DataLoader(dataset, 2))).tolist() == list(range(24))


def case_state_behind_a_new_descriptor_is_neither_skipped_nor_repeated():
    def count(dataset, _):
        file = os.open(dataset.path, os.O_RDWR)
        [number] = os.read(file, 1)
        os.pwrite(file, bytes([number + 1]), 0)
        os.close(file)
        return number

    torchpulse.apply({"num_workers": 2})
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "counter").write_bytes(bytes(1))
        assert torch.cat(list(DataLoader(Calls(count, path=f"{folder}/counter"), 2))).tolist() == list(range(24))


def case_batches_from_added_workers_lie_in_ordinary_memory():
    torchpulse.apply({"num_workers": 2})
    loader = DataLoader(Calls(lambda _, index: (index, torch.full((10**4,), index), os.getpid())), 2)
    for small, large, pids in loader:
        assert os.getpid() not in pids and torch.equal(small, large[:, -1])
        assert not small.is_shared() and not large.is_shared()


def case_a_batch_holds_the_datasets_own_objects():
    torchpulse.apply({"num_workers": 2, "persistent_workers": True})
    rows = [{"seen": 0} for _ in range(24)]
    loader = DataLoader(Calls(lambda _, index: (rows[index], os.getpid())), 2, collate_fn=list)
    samples = [sample for batch in loader for sample in batch]
    assert all(row is own and pid != os.getpid() for (row, pid), own in zip(samples, rows, strict=True))
    for _ in range(2):
        for batch in loader:
            for row, _ in batch:
                row["seen"] += 1
    assert rows == [{"seen": 2}] * 24


def case_a_batch_that_cannot_be_sent_is_read_here():
    torchpulse.apply({"num_workers": 2})
    loader = DataLoader(Calls(lambda _, index: (lambda: 13) if index == 13 else index), None)
    assert [sample() if callable(sample) else sample for sample in loader] == list(range(24))


def case_the_seed_of_an_added_worker_does_not_repeat():
    def read(_, index):
        worker = torch.utils.data.get_worker_info()
        return (random.Random(worker.seed + index) if worker else random).random()

    torchpulse.apply({"num_workers": 2, "persistent_workers": True})
    loader = DataLoader(Calls(read), 2)
    assert len(set(torch.cat([*loader, *loader]).tolist())) == 48 and loader.num_workers == 2


def case_passes_that_are_seeded_alike_are_alike():
    torchpulse.apply({"num_workers": 2, "persistent_workers": True})
    loader, passes = DataLoader(Calls(lambda *_: torch.rand(())), 2), []
    for _ in range(2):
        torch.manual_seed(5)
        passes.append(torch.cat([*loader, torch.rand(1)]).tolist())
    assert passes[0] == passes[1] and len(set(passes[0])) == 25 and loader.num_workers == 2


def case_random_numbers_in_a_cache_stay_as_they_were_drawn():
    torchpulse.apply({"num_workers": 2})
    noise = functools.lru_cache(100)(lambda _: random.random())
    loader = DataLoader(Calls(lambda _, index: noise(index)), 2)
    assert torch.equal(torch.cat(list(loader)), torch.cat(list(loader)))


def case_a_cache_of_samples_is_filled_once_and_here():
    torchpulse.apply({"num_workers": 2, "persistent_workers": True})
    for size, workers in ((None, 0), (4, 2)):
        load = functools.lru_cache(size)(lambda index: index)
        loader = DataLoader(Calls(lambda _, index, load=load: load(index)), 2, shuffle=True)
        assert all(sorted(torch.cat(list(loader)).tolist()) == list(range(24)) for _ in range(2))
        assert loader.num_workers == workers and (size or load.cache_info().misses == 24)


def case_a_collator_may_be_a_method_of_the_model():
    class Task(nn.Linear):
        shift = 0

        def shifted(self, sample):
            return sample + self.shift

        def collate(self, samples):
            return [self.shifted(sample) for sample in samples], os.getpid()

        def label(self, samples):
            return self(torch.zeros(1)).item()

    torchpulse.apply({"num_workers": 2})
    model, seen = Task(1, 1), []
    for samples, pid in DataLoader(range(24), 2, collate_fn=model.collate):
        nn.init.normal_(model.weight)
        seen += samples
        model.shift = 100 * (len(seen) >= 12)
        assert pid != os.getpid() or len(seen) == 14
    assert seen == [*range(12), *range(112, 124)]
    for label in DataLoader(range(24), 2, collate_fn=model.label):
        assert label == model.bias.item()
        nn.init.normal_(model.bias)


def case_signals_to_the_job_are_the_scripts_alone():
    def note(number, _):
        log.write(f"{number} ".encode())

    torchpulse.apply({"num_workers": 2})
    os.setsid()
    sent = {3: signal.SIGINT, 5: signal.SIGUSR1, 12: signal.SIGTERM}
    for number in sent.values():
        signal.signal(number, note)
    with tempfile.TemporaryFile(buffering=0) as log:
        samples = []
        for sample in DataLoader(range(24), None):
            samples.append(sample)
            if sample in sent:
                workers = multiprocessing.active_children()
                assert len(workers) == 2
                os.killpg(0, sent[sample])
            if sent.get(sample) == signal.SIGTERM:
                multiprocessing.connection.wait([worker.sentinel for worker in workers], 60)
        log.seek(0)
        assert list(map(int, log.read().split())) == list(sent.values()) and samples == list(range(24))


def case_a_worker_that_leaves_quietly_is_not_waited_for():
    def read(dataset, index):
        if index == 12 and os.getpid() != dataset.script:
            time.sleep(0.5)
            os._exit(0)
        return index

    torchpulse.apply({"num_workers": 2})
    assert list(DataLoader(Calls(read, script=os.getpid()), None)) == list(range(24))
    [warning] = status.warnings
    assert "the workers failed" in warning and "timed out" not in warning


def case_a_worker_that_dies_while_it_sends_is_not_waited_for():
    def leave_quietly(pid):
        for number in (signal.SIGTERM, signal.SIGCONT):
            os.kill(pid, number)

    signal.alarm(60)
    torchpulse.apply({"num_workers": 2})
    samples = []
    for text in DataLoader(Calls(lambda _, index: f"{index} " + "x" * 2**20), None):
        samples.append(int(text.split()[0]))
        if samples[-1] == 8:
            time.sleep(0.5)  # the next batch fills the pipe
            for worker in multiprocessing.active_children():
                os.kill(worker.pid, signal.SIGSTOP)
                threading.Timer(0.5, leave_quietly, [worker.pid]).start()
    assert samples == list(range(24))


def case_workers_see_the_next_shard_and_what_is_set_up_on_first_use():
    def read(dataset, index):
        if dataset.order is None:
            dataset.order = numpy.random.permutation(24)
        return int(dataset.rows[dataset.order[index]]), os.getpid()

    torchpulse.apply({"num_workers": 2, "persistent_workers": True})
    loader = DataLoader(Calls(read, order=None), 2)
    with tempfile.TemporaryDirectory() as folder:
        for shard in range(3):
            numpy.save(f"{folder}/{shard}.npy", numpy.arange(10**5) + shard)
            loader.dataset.rows = numpy.load(f"{folder}/{shard}.npy", mmap_mode="r")
            values, pids = (torch.cat(column).tolist() for column in zip(*loader, strict=True))
            assert sorted(values) == list(range(shard, shard + 24)) and os.getpid() not in pids[2:]


def case_generators_that_are_in_step_stay_in_step():
    def read(dataset, _):
        return dataset.images.random(), dataset.masks.random()

    torchpulse.apply({"num_workers": 2})
    loader = DataLoader(Calls(read, images=random.Random(0), masks=random.Random(0)), 2)
    images, masks = (torch.cat(column).tolist() for column in zip(*loader, *loader, strict=True))
    assert images == masks and len(set(images)) == 48 and loader.num_workers == 2


def case_an_error_of_the_dataset_comes_as_it_would_have():
    torchpulse.apply({"num_workers": 2})
    batches, seen = iter(DataLoader(Calls(lambda _, index: index + 0 // (index - 9)), None)), []
    for _ in range(24):
        try:
            seen.append(next(batches))
        except ZeroDivisionError as error:
            assert "worker" not in str(error)
    assert seen == [index for index in range(24) if index != 9]


def case_a_second_pass_leaves_the_first_whole():
    torchpulse.apply({"num_workers": 2, "persistent_workers": True})
    for own_workers in (0, 1):
        loader = DataLoader(range(8), 2, num_workers=own_workers)
        pairs = [(batch.tolist()[0], next(iter(loader)).tolist()[0]) for batch in loader]
        assert pairs == [(0, 0), (2, 0), (4, 0), (6, 0)] and loader.num_workers == 2


def case_workers_draw_the_same_order():
    def order():
        torch.manual_seed(0), random.seed(0)
        return torch.cat(list(DataLoader(list(range(20)), batch_size=4, shuffle=True))).tolist()

    expected = order()
    torchpulse.apply({"num_workers": 2})
    assert order() == expected


def case_kept_workers_do_not_hold_up_the_exit():
    torchpulse.apply({"num_workers": 2})
    clean_up = getattr(torch.utils.data.dataloader._MultiProcessingDataLoaderIter, "_clean_up_worker", None)
    worker = multiprocessing.Process(target=signal.pause)
    worker.start()
    worker.join = None  # PyTorch's own would wait here first
    (clean_up or multiprocessing.Process.terminate)(worker)
    multiprocessing.Process.join(worker, 60)
    assert worker.exitcode == -signal.SIGTERM


if __name__ == "__main__":
    run_cases(globals())

"""Datasets of samples, and the loaders that feed them to engines."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Self, cast

import numpy as np
import torch
from monai.transforms import Compose, Randomizable
from torch.utils.data import DataLoader, Dataset, Sampler

from monai_fmri import process_group
from monai_fmri.cohorts.samples import Sample, positions_by
from monai_fmri.data.dense import as_volumes, in_network_shape, needs_volumes
from monai_fmri.data.store import FrameSource, Store
from monai_fmri.spaces.base import Space
from monai_fmri.transforms.base import Item, plain

Batch = dict[str, torch.Tensor]


def steps_of(transform: Callable | None) -> Sequence[Callable]:
    if isinstance(transform, Compose):
        return transform.transforms
    return [] if transform is None else [transform]


class SampleDataset(Dataset):
    """Items `{"image", "label", "index"}`. A store's `image` is packed, `(frames, voxels)`, unless it `needs_volumes`.

    Volumes come back in the shape that the networks were built for, unless `dense` is true and leaves it to the user.
    `subject_facts` adds an entry for each of its keys, looked up by subject; it may replace `label`.
    """

    def __init__(
        self,
        data: Sequence[Sample],
        source: FrameSource,
        transform: Callable | None = None,
        dense: bool | str = "auto",
        subject_facts: dict[str, dict[str, float]] | None = None,
    ) -> None:
        self.data, self.source, self.transform = data, source, transform
        self.dense, self.subject_facts = dense, subject_facts or {}

    def replaced(self, **attributes: object) -> Self:
        dataset = copy(self)
        vars(dataset).update(attributes)
        return dataset

    @property
    def packed_in(self) -> Space | None:
        """The space that unpacks the images, if they are packed."""
        if isinstance(self.source, Store) and not needs_volumes(self.transform, self.dense):
            return self.source.layout
        return None

    def unpacked(self, images: torch.Tensor) -> torch.Tensor:
        """An item's or a batch's images as a network takes them."""
        space = self.packed_in
        return space.unpack(images) if space else images.float()

    def prepare_batch(
        self, batch: Batch, device: torch.device, non_blocking: bool = False
    ) -> tuple[torch.Tensor, Batch]:
        """Packed frames are scattered to volumes only on the device."""
        targets = {key: value.to(device, non_blocking=non_blocking) for key, value in batch.items()}
        return self.unpacked(targets.pop("image").as_subclass(torch.Tensor)), targets

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, key: int | tuple[int, int]) -> Item:
        # A seed comes with the index, so random transforms do not depend on the worker or on a restart.
        index, seed = key if isinstance(key, tuple) else (key, None)
        sample = self.data[index]
        image = self.source.frames(sample.run, sample.frames)
        space = self.source.layout if isinstance(self.source, Store) and not self.packed_in else None
        facts: Item = {name: of_subject.get(sample.subject, -1) for name, of_subject in self.subject_facts.items()}
        item: Item = {"image": as_volumes(image, space) if space else image, "label": sample.label, "index": index}
        item = self._transformed({**item, **facts}, seed)
        image = in_network_shape(item["image"], space) if space and self.dense is not True else item["image"]
        # A random transform changes the precision of only some items, and a worker would round a batch to its first's.
        return {**item, "image": plain(image).float() if self._is_random else plain(image)}

    @property
    def _is_random(self) -> bool:
        return any(isinstance(step, Randomizable) for step in steps_of(self.transform))

    def _transformed(self, item: Item, seed: int | None) -> Item:
        if self.transform is None or not steps_of(self.transform):
            return item
        if seed is not None and self._is_random:
            cast(Randomizable, self.transform).set_random_state(seed)
        result = self.transform(item)
        return result[0] if isinstance(result, list) else result  # MONAI's samplers give several crops.


class StepSampler(Sampler):
    """An endless stream of batches in which step `n` holds the same samples for any number of processes.

    A step's `batch_size` samples are shared among the processes, and each share is cut into `accumulation` batches
    of at most `micro_batch`. An epoch is one pass, or `least_steps` if that is more. With `per_subject`, a pass draws
    that many samples from each subject, so that each counts equally.
    """

    def __init__(
        self,
        data: Sequence[Sample],
        batch_size: int,
        micro_batch: int | None = None,
        seed: int = 0,
        least_steps: int = 1,
        per_subject: int | None = None,
    ) -> None:
        self.n_samples, self.seed, self.per_subject = len(data), seed, per_subject
        self.by_subject = list(positions_by(sample.subject for sample in data).values())
        self.pass_length = per_subject * len(self.by_subject) if per_subject else len(data)
        share = -(-batch_size // process_group.size())
        self.batch_size = share * process_group.size()
        self.accumulation = next(
            n for n in range(1, share + 1) if share % n == 0 and share // n <= (micro_batch or share)
        )
        self.steps_per_epoch = max(least_steps, -(-self.pass_length // self.batch_size))
        self.first_step = 0

    def _order(self, number: int) -> np.ndarray:
        random = np.random.default_rng([self.seed, number])
        if not self.per_subject:
            return random.permutation(self.n_samples)
        drawn = [np.resize(random.permutation(rows), self.per_subject) for rows in self.by_subject]
        return random.permutation(np.concatenate(drawn))

    def __iter__(self) -> Iterator[list[tuple[int, int]]]:
        position, number, order = self.first_step * self.batch_size, -1, np.empty(0, int)
        while True:
            keys = []
            for place in process_group.share(range(position, position + self.batch_size)):
                if place // self.pass_length != number:
                    number = place // self.pass_length
                    order = self._order(number)
                keys.append((int(order[place % self.pass_length]), (self.seed * 1_000_003 + place) % 2**32))
            size = len(keys) // self.accumulation
            yield from (keys[start : start + size] for start in range(0, len(keys), size))
            position += self.batch_size


def _outlast_sigterm(_worker: int) -> None:
    """A scheduler signals every process of a job, and the trainer needs its workers until it has saved.

    So a worker obeys only its parent, which sends that signal as it exits and would else wait for ever.
    """

    def wait_for_parent() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
            pass
        os._exit(0)

    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=wait_for_parent, daemon=True).start()


def training_loader(dataset: SampleDataset, sampler: StepSampler, workers: int = 0, pin: bool = False) -> DataLoader:
    return DataLoader(
        dataset, batch_sampler=sampler, num_workers=workers, pin_memory=pin, worker_init_fn=_outlast_sigterm
    )


def prediction_loader(
    dataset: SampleDataset, batch_size: int, workers: int = 0, pin: bool = False, is_kept: bool = False
) -> DataLoader:
    """This process's share of the batches. They are the batches one process would make, so results agree.

    If it `is_kept` for many passes, so are its workers.
    """
    batches = [
        list(range(start, min(start + batch_size, len(dataset)))) for start in range(0, len(dataset), batch_size)
    ]
    return DataLoader(
        dataset,
        batch_sampler=process_group.share(batches),
        num_workers=workers,
        pin_memory=pin,
        worker_init_fn=_outlast_sigterm,
        persistent_workers=is_kept and workers > 0,
    )

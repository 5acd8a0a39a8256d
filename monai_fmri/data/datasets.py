"""Datasets of samples, and the loaders that feed them to engines."""

import signal
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose, Randomizable
from torch.utils.data import DataLoader, Dataset, Sampler

from monai_fmri.cohorts.samples import Sample, positions_by
from monai_fmri.data import team
from monai_fmri.data.dense import as_volumes, in_network_shape, needs_volumes
from monai_fmri.data.layout import Layout
from monai_fmri.data.store import FrameSource, Store
from monai_fmri.transforms.base import plain


def steps_of(transform: Callable | None) -> Sequence[Callable]:
    if isinstance(transform, Compose):
        return transform.transforms
    return [] if transform is None else [transform]


class SampleDataset(Dataset):
    """Items `{"image", "label", "index"}`; a store's `image` is packed, `(frames, voxels)`, unless it `needs_volumes`.

    Volumes come back in the shape that the networks were built for, unless `dense` is true and leaves it to the user.
    `subject_facts` adds an entry for each of its keys, looked up by subject; it may replace `label`.
    """

    def __init__(
        self,
        data: Sequence[Sample],
        source: FrameSource,
        transform: Callable | None = None,
        dense: bool | str = "auto",
        subject_facts: dict[str, dict[str, int]] | None = None,
    ) -> None:
        self.data, self.source, self.transform = data, source, transform
        self.dense, self.subject_facts = dense, subject_facts or {}

    def replaced(self, **attributes: Any) -> "SampleDataset":
        dataset = copy(self)
        vars(dataset).update(attributes)
        return dataset

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, key: int | tuple[int, int]) -> dict[str, Any]:
        # A seed comes with the index, so random transforms do not depend on the worker or on a restart.
        index, seed = key if isinstance(key, tuple) else (key, None)
        sample = self.data[index]
        image = self.source.frames(sample.run, sample.frames)
        layout = self.source.layout if isinstance(self.source, Store) else None
        if layout and needs_volumes(self.transform, self.dense):
            image = as_volumes(image, layout)
        item: Any = {"image": image, "label": sample.label, "index": index}
        item |= {name: of_subject.get(sample.subject, -1) for name, of_subject in self.subject_facts.items()}
        if steps := steps_of(self.transform):
            assert self.transform is not None
            if seed is not None and any(isinstance(step, Randomizable) for step in steps):
                self.transform.set_random_state(seed)  # type: ignore[attr-defined]
            item = self.transform(item)
        if isinstance(item, list):  # MONAI's samplers give several crops.
            item = item[0]
        if layout and item["image"].ndim == 4 and self.dense in ("auto", False, None):
            item["image"] = in_network_shape(item["image"], layout)
        return item | {"image": plain(item["image"])}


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
        self.by_subject = list(positions_by("subject", data).values())
        self.pass_length = per_subject * len(self.by_subject) if per_subject else len(data)
        share = -(-batch_size // team.size())
        self.batch_size = share * team.size()
        self.accumulation = next(
            n for n in range(1, share + 1) if share % n == 0 and share // n <= (micro_batch or share)
        )
        self.steps_per_epoch = max(least_steps, -(-self.pass_length // self.batch_size))
        self.first_step = 0

    def _order(self, number: int) -> np.ndarray:
        random = np.random.default_rng([self.seed, number])
        if not self.per_subject:
            return random.permutation(self.n_samples)
        drawn = [np.resize(random.permutation(own), self.per_subject) for own in self.by_subject]
        return random.permutation(np.concatenate(drawn))

    def __iter__(self) -> Iterator[list[tuple[int, int]]]:
        position, number, order = self.first_step * self.batch_size, -1, np.empty(0, int)
        while True:
            keys = []
            for place in team.share(range(position, position + self.batch_size)):
                if place // self.pass_length != number:
                    number = place // self.pass_length
                    order = self._order(number)
                keys.append((int(order[place % self.pass_length]), (self.seed * 1_000_003 + place) % 2**32))
            size = len(keys) // self.accumulation
            yield from (keys[start : start + size] for start in range(0, len(keys), size))
            position += self.batch_size


def _outlast_sigterm(_worker: int) -> None:
    """A scheduler signals every process of a job, and the trainer needs its workers until it has saved."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def training_loader(dataset: SampleDataset, sampler: StepSampler, workers: int = 0, pin: bool = False) -> DataLoader:
    return DataLoader(
        dataset, batch_sampler=sampler, num_workers=workers, pin_memory=pin, worker_init_fn=_outlast_sigterm
    )


def prediction_loader(dataset: SampleDataset, batch_size: int, workers: int = 0, pin: bool = False) -> DataLoader:
    """This process's share of the batches. They are the batches one process would make, so results agree."""
    batches = [
        list(range(start, min(start + batch_size, len(dataset)))) for start in range(0, len(dataset), batch_size)
    ]
    return DataLoader(
        dataset, batch_sampler=team.share(batches), num_workers=workers, pin_memory=pin, worker_init_fn=_outlast_sigterm
    )


class PrepareBatch:
    """Moves a batch to the device and, given a layout, scatters packed frames to volumes there."""

    def __init__(self, layout: Layout | None) -> None:
        self.layout = layout

    def __call__(self, batch: dict[str, Any], device: torch.device, non_blocking: bool = False) -> tuple[Any, Any]:
        targets = {key: value.to(device, non_blocking=non_blocking) for key, value in batch.items()}
        image = targets.pop("image").as_subclass(torch.Tensor)
        return self.layout.unpack(image) if self.layout and image.ndim == 3 else image.float(), targets

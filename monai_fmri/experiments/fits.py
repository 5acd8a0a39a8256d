"""Repeat one fit over splits: shared among processes, and never redone once finished."""

import shutil
import zlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from monai_fmri.cohorts.groups import Groups
from monai_fmri.cohorts.samples import Sample, Samples, by_run
from monai_fmri.cohorts.splits import Split
from monai_fmri.data import team
from monai_fmri.data.look_alikes import look_alikes
from monai_fmri.data.missing import mean_response, with_frames_filled, with_voxels_filled
from monai_fmri.engines.tensor_files import load_tensors, save_tensors
from monai_fmri.errors import InputError, user_message
from monai_fmri.experiments.outputs import FINISHED, locked, log
from monai_fmri.experiments.wiring import Wiring

Result = dict[str, Any]


@dataclass(frozen=True)
class Fit:
    """One split's samples and files."""

    name: str
    train: list[Sample]
    validation: list[Sample]
    test: list[Sample]
    output_dir: Path
    experiment_seed: int

    @property
    def samples(self) -> list[Sample]:
        return self.train + self.validation + self.test

    @property
    def folder(self) -> Path:
        return self.output_dir / "fits" / self.name

    @property
    def scratch(self) -> Path:
        """Checkpoints and embeddings, removed when the fit is done."""
        return self.folder / "scratch"

    def seed(self, stage: str = "") -> int:
        return zlib.crc32(f"{self.experiment_seed}/{self.name}/{stage}".encode())

    def log_dir(self, stage: str) -> Path:
        return self.output_dir / "tensorboard" / self.name / stage


def make_fit(
    samples: Samples, groups: Groups, split: Split, output_dir: str | None, seed: int, name: str | None = None
) -> Fit:
    parts = (groups.select(samples.items, names) for names in (split.train, split.validation, split.test))
    train, validation, test = parts
    return Fit(name or split.name, train, validation, test, Path(output_dir or "runs"), seed)


def with_data(wiring: Wiring) -> Wiring:
    """Keep the prepared runs, the groups and the splits. Too few groups are refused before any scan is read."""
    samples, plain = wiring["samples"], wiring["groups"]
    wiring["splits"]
    store = with_frames_filled(samples, wiring["store"], wiring["cache_dir"])
    groups = plain.with_look_alikes(look_alikes(samples.cohort, store))
    try:
        return wiring.derive(samples=samples, store=store, groups=groups).keeping("splits")
    except RuntimeError as error:
        if (message := user_message(error)) is None:
            raise
        raise InputError(" ".join([message, *groups.warnings])) from None


def with_training_mean(wiring: Wiring, split: Split) -> tuple[Wiring, torch.Tensor | None]:
    """The split's mean response, and a store that reads missing voxels as that. Only a kept model always needs it."""
    samples, store = wiring["samples"], wiring["store"]
    if not store.lacks_voxels and split != final_split(wiring["splits"]):
        return wiring, None
    known = wiring["groups"].select(samples.items, split.train + split.validation)
    mean = mean_response(samples, store, list(by_run(known)))
    return wiring.derive(store=with_voxels_filled(samples, store, mean)), mean


def train_stage(wiring: Wiring, section: str = "train") -> list[dict[str, float]]:
    """Build and run the trainer of a config section; return its history."""
    torch.manual_seed(wiring["fit"].seed(wiring["stage_name"]))
    trainer = wiring[f"{section}::trainer"]
    trainer.run()
    return trainer.parts["stopping"].history if "stopping" in trainer.parts else []


def run_fits(
    wiring: Wiring,
    jobs: dict[str, dict[str, Any]],
    fit_one: Callable[[Wiring], Result | None],
    conclude: Callable[[dict[str, Result]], None],
) -> None:
    """Run `fit_one` with each job's objects. The process that finds them all done calls `conclude`."""
    folder, index, size = wiring["output_dir"], wiring["array_index"], wiring["array_size"]
    if index >= size:
        raise InputError(f"`array_index` counts from 0 and must be below `array_size` ({size}).")
    names = list(jobs)[index::size]
    spread = len(names) > team.size() if wiring["spread_fits"] == "auto" else wiring["spread_fits"]
    mine = team.share(names) if spread else names
    results = {name: folder / "fits" / name / "result.pt" for name in jobs}
    with team.alone() if spread else nullcontext():
        for name in mine:
            results[name].parent.mkdir(parents=True, exist_ok=True)
            with locked(results[name].parent) if team.is_lead() else nullcontext():
                if not team.by_lead(results[name].exists):
                    log.info("Fit %d of %d: %s", list(jobs).index(name) + 1, len(jobs), name)
                    result = fit_one(wiring.derive(**jobs[name]))
                    team.gather(None)
                    if team.is_lead():
                        save_tensors(results[name], result)
                if team.is_lead():
                    shutil.rmtree(results[name].parent / "scratch", ignore_errors=True)
    team.gather(None)
    if team.is_lead():
        with team.alone(), locked(folder):
            if all(path.exists() for path in results.values()) and not (folder / FINISHED).exists():
                conclude({name: load_tensors(path) for name, path in results.items()})
    team.gather(None)


def final_split(splits: list[Split]) -> Split:
    """The split whose fit becomes model.pt: the refit on everyone, or else the first."""
    return splits[-1] if splits[-1].repeat is None else splits[0]

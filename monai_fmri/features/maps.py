"""Cases that are ready-made maps."""

import os
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch

from monai_fmri.cohorts.samples import Sample, Samples, WindowTiming
from monai_fmri.data.store import Store
from monai_fmri.features.events import Events
from monai_fmri.features.linear_inputs import Windows
from monai_fmri.tables import Row


@dataclass(frozen=True)
class ScaledMaps(Windows):
    """Each map divided by its entry in its run's `sizes`."""

    sizes: list[torch.Tensor]

    def rows(self, run: int, events: list[Sample], series: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return super().rows(run, events, series / self.sizes[run])


class Maps(Events):
    """Events with a window of one frame. If it `is_scaled`, linear models read each map at a root mean square of 1.

    That removes how strongly a subject responds overall, which is noise in some studies and the signal in others.
    """

    unit = "map"
    is_scaled = False

    def _forget(self) -> None:
        super()._forget()
        self._sizes: list[torch.Tensor] = []

    def scaled(self, is_scaled: bool) -> Self:
        variant = copy(self)
        variant.is_scaled = is_scaled
        return variant

    @property
    def variants(self) -> list[Self]:
        return [self.scaled(False), self.scaled(True)]

    def smoothed(self, fwhm: float = 0.0) -> Windows:
        plain = super().smoothed(fwhm)
        if not self.is_scaled:
            return plain
        if not self._sizes:
            runs = range(len(self.store.runs))
            self._sizes += [
                self.store.series(run).square().mean(dim=1, keepdim=True).sqrt().clamp_min(1e-20) for run in runs
            ]
        return ScaledMaps(plain.samples, plain.runs, plain.smoother, self._sizes)

    def names(self) -> list[Row]:
        rows: list[Row] = []
        for sample in self.items:
            run = self.samples.run_of(sample)
            one = run.maps[sample.frames[0]]
            image = Path(os.path.relpath(one.header.files[0], self.samples.cohort.root)).as_posix()
            rows.append({"subject": run.subject, "run": run.name, "image": image, "frame": one.frame})
        return rows

    @property
    def linear_input(self) -> str:
        return "the maps, each scaled to a root mean square of 1" if self.is_scaled else "the maps"

    def describe(self) -> str:
        return f"Each of the {len(self)} maps was one case."


def events_or_maps(
    samples: Samples[WindowTiming], store: Store, cache_dir: str | Path | None = None, estimates: bool | None = None
) -> Events:
    return (Maps if samples.cohort.holds_maps else Events)(samples, store, cache_dir, estimates)

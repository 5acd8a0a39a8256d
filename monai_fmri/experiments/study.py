"""All of a training run that is built once, whatever the estimator."""

from dataclasses import dataclass, field
from typing import Any

from monai_fmri.cohorts.events import EventRules
from monai_fmri.cohorts.splits import Split
from monai_fmri.errors import InputError
from monai_fmri.estimators.base import Refittable
from monai_fmri.evaluation.cases import Cases, Fold
from monai_fmri.evaluation.regions import RegionDecoding
from monai_fmri.evaluation.searchlight import Searchlight
from monai_fmri.evaluation.splitter import Splitter
from monai_fmri.experiments.outputs import cases_digest
from monai_fmri.experiments.transfer import Source
from monai_fmri.report.explainers import Explainer


@dataclass
class Study:
    """`rules` are stored with the model. With `keep_every_fit`, so is each split's model, for a later transfer.

    `linear` and the `analyses` are refitted for `linear_permutations`, and the whole estimator for `permutations`.
    """

    title: str
    cases: Cases
    splitter: Splitter
    rules: EventRules
    explainer: Explainer
    source: Source | None = None
    keep_every_fit: bool = False
    permutations: int = 0
    linear: Refittable | None = None
    linear_permutations: int = 0
    analyses: list[Searchlight | RegionDecoding] = field(default_factory=list)
    save_estimates: bool = False
    splits: list[Split] = field(init=False)

    def __post_init__(self) -> None:
        groups = self.cases.groups
        if atlas := self.explainer.regions:  # One that does not fit the data is refused before any training.
            atlas.on(self.cases.features.space.grid, self.explainer.atlas)
        if self.permutations and self.cases.target.labels.adjust:
            raise InputError("with `adjust` the linear model is the whole pipeline. Remove `pipeline_permutations`.")
        samples = self.cases.features.samples
        if self.save_estimates and (samples.cohort.holds_maps or samples.timing.whole_events):
            raise InputError("`save_estimates` needs runs with events, and does not go with paper.json. Remove it.")
        try:
            if self.source:
                self.splits = self.source.splits(self.cases, self.splitter)
            else:
                self.splits = self.splitter.split(groups, self.cases.target.labels)
            if not any(len(self.cases.test_rows(split)) for split in self.splits):
                raise InputError(
                    "no test group has an event of `test_conditions`. Use `folds`, so that all are tested."
                )
            if not all(len(set(self.cases.y[self.cases.training_rows(split)])) for split in self.splits):
                raise InputError("in some split, no training group has an event of `conditions`.")
        except InputError as error:  # Joining look-alikes may have left too few groups.
            raise InputError(" ".join([str(error), *groups.warnings])) from None

    @property
    def first_fold(self) -> Fold:
        return self.cases.fold(self.splits[0], self.splitter.seed)

    @property
    def identity(self) -> list[Any]:
        """Changes with anything outside the config that a result rests on."""
        atlas, source = self.explainer.regions, self.source
        return [
            cases_digest(self.cases),
            self.splits,
            source and source.model.checksum,
            atlas and atlas.key,
            [one.identity for one in self.analyses],
        ]

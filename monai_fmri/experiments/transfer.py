"""Start from a trained encoder, without ever testing on a subject it has seen."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_fmri.cohorts.records import Cohort
from monai_fmri.cohorts.splits import Groups, Split, make_splits
from monai_fmri.data.store import Store
from monai_fmri.errors import InputError
from monai_fmri.experiments.models import TrainedModel, load_model
from monai_fmri.experiments.provenance import UNCHECKED, Provenance
from monai_fmri.networks.band import AttentionPath

MODES = {
    "finetune": "The encoder started from the source model's weights and was trained further.",
    "frozen": "The source model's encoder was frozen, and a new temporal model was trained on its embeddings.",
    "scratch": "The source model gave only its architecture and grid; all weights were trained from scratch.",
}


class Source:
    """A trained BAnD whose encoder a new fit starts from. `scratch` uses the same splits, so that modes compare."""

    def __init__(self, model_dir: str | None, mode: str, same_subjects: bool | str = "auto") -> None:
        self.model, self.mode, self.same_subjects = load_model(model_dir, "decoding"), mode, same_subjects
        if not isinstance(self.model.network.attention, AttentionPath):
            raise InputError(
                f"{self.model.path}: has no frame encoder to transfer. Train it with `paths` both or attention."
            )
        self.provenance = Provenance.read(self.model.path.parent)

    @property
    def warnings(self) -> list[str]:
        return [] if self.mode == "scratch" or (self.provenance and self.provenance.complete) else [UNCHECKED]

    @property
    def description(self) -> str:
        simulated = " The source model was trained on simulated data." * self.model.recipe["simulated"]
        return MODES[self.mode] + simulated + " No subject that trained it is tested." * (not self.warnings)

    def _seen_groups(self, split: str, cohort: Cohort, store: Store, groups: Groups) -> set[str]:
        assert self.provenance is not None
        runs = self.provenance.seen_runs(split, cohort, store, self.same_subjects)
        return {name for index, name in groups.of_run.items() if index in runs}

    def splits(self, cohort: Cohort, store: Store, groups: Groups, strata: dict[str, Any], **plan: Any) -> list[Split]:
        """Within one study, the source's own splits; else new ones in which those it has seen are never tested."""
        if self.provenance is None:
            return make_splits(strata, **plan)
        inherited = self._inherited(cohort, store, groups, strata, plan)
        return inherited or make_splits(
            strata, never_test=self._seen_groups(self.provenance.final, cohort, store, groups), **plan
        )

    def _inherited(
        self, cohort: Cohort, store: Store, groups: Groups, strata: dict[str, Any], plan: dict[str, Any]
    ) -> list[Split]:
        assert self.provenance is not None
        theirs = [split for split in self.provenance.splits if (split.repeat or 0) < plan["repeats"]]
        n_folds = sum(split.repeat == 0 for split in theirs)
        members = self.provenance.studies[0].members_in(cohort, store, self.same_subjects)
        shared = {name for index, name in groups.of_run.items() if index in members}
        has_repeats = max(split.repeat or 0 for split in theirs) + 1 == plan["repeats"]
        if (
            not shared
            or not has_repeats
            or plan["folds"] not in (None, n_folds)
            or not all(map(self._fit_file, theirs))
        ):
            return []
        newcomers: dict[str, Split] = {}
        with suppress(InputError):  # Too few to split: they all train.
            new = {name: stratum for name, stratum in strata.items() if name not in shared}
            like_theirs: dict[str, Any] = plan | {"folds": n_folds if n_folds > 1 else None}
            newcomers = {split.name: split for split in make_splits(new, **like_theirs)}
        splits = []
        for split in theirs:
            extra = newcomers.get(split.name, Split(None, None, [], [], []))
            test = (shared | set(extra.test)) - self._seen_groups(split.name, cohort, store, groups)
            validation = ((shared & set(split.validation)) | set(extra.validation)) - test
            rest = sorted(set(strata) - test - validation)
            if not validation:
                validation, rest = set(rest[: -(-len(rest) // 8)]), rest[-(-len(rest) // 8) :]
            if not rest or bool(test) != (split.repeat is not None):
                return []
            splits.append(replace(split, train=rest, validation=sorted(validation), test=sorted(test)))
        return splits

    def _fit_file(self, split: Split) -> Path | None:
        assert self.provenance is not None
        path = self.model.path.parent / "fits" / split.name / "model.pt"
        return self.model.path if split.name == self.provenance.final else path if path.exists() else None

    def fit_for(self, split: Split, cohort: Cohort, store: Store, groups: Groups) -> Split | None:
        """The source's fit to start from: its final one, unless that has seen some of the split's test groups."""
        if self.provenance is None:
            return None
        by_name = {theirs.name: theirs for theirs in self.provenance.splits}
        for name in (self.provenance.final, split.name):
            if name in by_name and not self._seen_groups(name, cohort, store, groups) & set(split.test):
                return by_name[name]
        raise InputError(f"{self.model.path}: was trained on test subjects of split {split.name}. Test on others.")

    def model_for(self, split: Split, cohort: Cohort, store: Store, groups: Groups) -> TrainedModel:
        theirs = self.fit_for(split, cohort, store, groups)
        return load_model(self._fit_file(theirs)) if theirs else self.model

    def extend(self, own: Provenance, cohort: Cohort, store: Store, groups: Groups) -> Provenance:
        """Add whom the source has seen to the record of the model that starts from it."""
        if self.mode == "scratch" or self.provenance is None:
            return replace(own, complete=self.mode == "scratch")
        origins = {split.name: self.fit_for(split, cohort, store, groups) for split in own.splits}
        earlier = [
            replace(study, seen={name: study.seen[origin.name] for name, origin in origins.items() if origin})
            for study in self.provenance.studies
        ]
        return replace(own, studies=own.studies + earlier, complete=self.provenance.complete)

"""Start from a trained encoder, without ever testing on a subject it has seen."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_fmri.cohorts.groups import Groups
from monai_fmri.cohorts.records import Cohort
from monai_fmri.cohorts.splits import Split, make_splits
from monai_fmri.data.store import Store
from monai_fmri.errors import InputError
from monai_fmri.experiments.models import TrainedModel, load_model
from monai_fmri.experiments.provenance import UNCHECKED, Overlap, Provenance
from monai_fmri.networks.band import AttentionPath

MODES = {
    "finetune": "The encoder started from the source model's weights and was trained further.",
    "frozen": "The source model's encoder was frozen, and a new temporal model was trained on its embeddings.",
    "scratch": "The source model gave only its architecture and grid; all weights were trained from scratch.",
}


class Source:
    """A trained BAnD whose encoder a new fit starts from. `scratch` uses the same splits, so that modes compare."""

    def __init__(
        self, model_dir: str | None, mode: str, same_subjects: bool | str = "auto", trust: list[str] | None = None
    ) -> None:
        self.model, self.mode, self.same_subjects = load_model(model_dir, "decoding", trust=trust), mode, same_subjects
        if not isinstance(self.model.network.attention, AttentionPath):
            raise InputError(
                f"{self.model.path}: has no frame encoder to transfer. Train it with `paths` both or attention."
            )
        self.provenance = Provenance.read(self.model.path.parent)
        self._compared: tuple[Cohort, list[Overlap]] | None = None

    @property
    def warnings(self) -> list[str]:
        return [] if self.mode == "scratch" or (self.provenance and self.provenance.complete) else [UNCHECKED]

    @property
    def description(self) -> str:
        text = MODES[self.mode]
        if self.model.recipe["simulated"]:
            text += " The source model was trained on simulated data."
        return text if self.warnings else f"{text} No subject that trained it validates or tests."

    def _overlaps(self, cohort: Cohort, store: Store) -> list[Overlap]:
        if self._compared is None or self._compared[0] is not cohort:
            self._compared = (
                cohort,
                self.provenance.overlaps(cohort, store, self.same_subjects) if self.provenance else [],
            )
        return self._compared[1]

    def spent(self, split: str | None, cohort: Cohort, store: Store, groups: Groups) -> tuple[set[str], set[str]]:
        """The groups that a fit of the source (by default its final one) has seen, and those of them that trained it.

        The first may not test. The second may not validate either, or they would favour the epochs nearest the source.
        """
        seen, trained = set[int](), set[int]()
        for overlap in self._overlaps(cohort, store):
            assert self.provenance is not None
            seen |= overlap.seen(split or self.provenance.final)
            trained |= overlap.trained(split or self.provenance.final)
        return groups.holding(seen), groups.holding(trained)

    def splits(self, cohort: Cohort, store: Store, groups: Groups, strata: dict[str, Any], **plan: Any) -> list[Split]:
        """Within one study, the source's own splits; else new ones in which those it has seen are never tested."""
        seen, trained = self.spent(None, cohort, store, groups)
        inherited = self._inherited(cohort, store, groups, strata, plan) if self.provenance else []
        return inherited or make_splits(strata, never_test=seen, never_validate=trained, **plan)

    def _inherited(
        self, cohort: Cohort, store: Store, groups: Groups, strata: dict[str, Any], plan: dict[str, Any]
    ) -> list[Split]:
        assert self.provenance is not None
        theirs = [split for split in self.provenance.splits if (split.repeat or 0) < plan["repeats"]]
        n_folds = sum(split.repeat == 0 for split in theirs)
        shared = groups.holding(self._overlaps(cohort, store)[0].member_of)
        has_repeats = max(split.repeat or 0 for split in theirs) + 1 == plan["repeats"]
        is_alike = has_repeats and plan["folds"] in (None, n_folds)
        if not (shared and is_alike and all(map(self._fit_file, theirs))):
            return []
        newcomers: dict[str, Split] = {}
        with suppress(InputError):  # Too few to split: they all train.
            new = {name: stratum for name, stratum in strata.items() if name not in shared}
            like_theirs: dict[str, Any] = plan | {"folds": n_folds if n_folds > 1 else None}
            newcomers = {split.name: split for split in make_splits(new, **like_theirs)}
        splits = []
        for split in theirs:
            extra = newcomers.get(split.name, Split(None, None, [], [], []))
            seen, trained = self.spent(split.name, cohort, store, groups)
            test = (shared | set(extra.test)) - seen
            unspent = sorted(set(strata) - test - trained)
            validation = set(unspent) & (shared | set(extra.validation)) or set(unspent[: -(-len(strata) // 10)])
            rest = sorted(set(strata) - test - validation)
            if not rest or not validation or bool(test) != (split.repeat is not None):
                return []
            splits.append(replace(split, train=rest, validation=sorted(validation), test=sorted(test)))
        return splits

    def _fit_file(self, split: Split) -> Path | None:
        assert self.provenance is not None
        path = self.model.path.parent / "fits" / split.name / "model.pt"
        return self.model.path if split.name == self.provenance.final else path if path.exists() else None

    def fit_for(self, split: Split, cohort: Cohort, store: Store, groups: Groups) -> Split | None:
        """The source's fit to start from: its final one, unless that has spent groups which this split holds out."""
        if self.provenance is None:
            return None
        by_name = {theirs.name: theirs for theirs in self.provenance.splits if self._fit_file(theirs)}
        for name in (name for name in (self.provenance.final, split.name) if name in by_name):
            seen, trained = self.spent(name, cohort, store, groups)
            if split.validation and seen.isdisjoint(split.test) and trained.isdisjoint(split.validation):
                return by_name[name]
        raise InputError(
            f"{self.model.path}: was trained on the test or validation subjects of split {split.name}. Hold out others."
        )

    def model_for(self, split: Split, cohort: Cohort, store: Store, groups: Groups) -> TrainedModel:
        theirs = self.fit_for(split, cohort, store, groups)
        return load_model(self._fit_file(theirs), trust=self.model.trust) if theirs else self.model

    def extend(self, own: Provenance, cohort: Cohort, store: Store, groups: Groups) -> Provenance:
        """Add whom the source has seen to the record of the model that starts from it."""
        if self.mode == "scratch" or self.provenance is None:
            return replace(own, complete=self.mode == "scratch")
        origins = {
            split.name: origin.name for split in own.splits if (origin := self.fit_for(split, cohort, store, groups))
        }
        earlier = [
            replace(
                study,
                seen={name: study.seen[origin] for name, origin in origins.items()},
                validated={name: study.validated.get(origin, []) for name, origin in origins.items()},
            )
            for study in self.provenance.studies
        ]
        return replace(own, studies=own.studies + earlier, complete=self.provenance.complete)

"""Start from a trained encoder, without ever testing on a subject it has seen."""

from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from torch import nn

from monai_fmri.cohorts.splits import Split, strata_of
from monai_fmri.errors import InputError
from monai_fmri.estimators.base import fit_folder
from monai_fmri.evaluation.cases import Cases
from monai_fmri.evaluation.splitter import Splitter
from monai_fmri.experiments.definitions import build
from monai_fmri.experiments.models import load_model
from monai_fmri.experiments.provenance import UNCHECKED, Overlap, Provenance
from monai_fmri.files import Json
from monai_fmri.networks.band import AttentionPath

MODES = {
    "finetune": "The encoder started from the source model's weights and was trained further.",
    "frozen": "The source model's encoder was frozen, and a new temporal model was trained on its embeddings.",
    "scratch": "The source model gave only its architecture and grid; all weights were trained from scratch.",
}

ABANDONED = (
    "The source's network was not trained to the end, because it could earn no share there, so it has little to "
    "transfer. Train the source again with `--abandon false`."
)


class Source:
    """A trained BAnD whose encoder a new fit starts from. `scratch` uses the same splits, so that modes compare."""

    def __init__(
        self, model_dir: str | None, mode: str, same_subjects: bool | str = "auto", trust: list[str] | None = None
    ) -> None:
        self.model, self.mode, self.same_subjects = load_model(model_dir, "decoding", trust=trust), mode, same_subjects
        if not isinstance(self.model.attention, AttentionPath):
            raise InputError(
                f"{self.model.path}: has no frame encoder to transfer. Train it with `paths` both or attention."
            )
        self.provenance = Provenance.read(self.model.path.parent)
        self._compared: tuple[Cases, list[Overlap]] | None = None

    @property
    def warnings(self) -> list[str]:
        files = {self._fit_file(split) for split in self.provenance.splits} if self.provenance else set()
        others = (load_model(path, trust=self.model.trust) for path in files - {None, self.model.path})
        is_abandoned = self.mode != "scratch" and any(one.spec.is_abandoned for one in chain([self.model], others))
        return [*([] if self._is_checked else [UNCHECKED]), *([ABANDONED] if is_abandoned else [])]

    @property
    def _is_checked(self) -> bool:
        return self.mode == "scratch" or bool(self.provenance and self.provenance.complete)

    @property
    def description(self) -> str:
        text = MODES[self.mode]
        if self.model.spec.simulated:
            text += " The source model was trained on simulated data."
        return f"{text} No subject that trained it validates or tests." if self._is_checked else text

    @property
    def encoder_definition(self) -> Json:
        return self.model.spec.network["attention"]["encoder"]

    def scale(self, wanted: str | None) -> str:
        if wanted not in (None, self.model.strategy.scale):
            raise InputError(f"`scale` is {wanted}, but a transfer keeps its source's, {self.model.strategy.scale}.")
        return self.model.strategy.scale

    def encoder_for(self, split: Split, cases: Cases) -> nn.Module:
        """A copy from the source's fit that has not seen whom this split holds out; for `scratch`, with new weights."""
        encoder = build(self.encoder_definition, self.model.path, self.model.trust)
        theirs = self._fit_for(split, cases)
        if self.mode != "scratch":
            model = load_model(self._fit_file(theirs), trust=self.model.trust) if theirs else self.model
            encoder.load_state_dict(model.network.attention.encoder.state_dict())
        return encoder

    def splits(self, cases: Cases, splitter: Splitter) -> list[Split]:
        """Within one study, the source's own splits; else new ones in which those it has seen are never tested."""
        is_listed = any(run.entry.split for run in cases.groups.runs.values())
        splits = self._inherited(cases, splitter) if self.provenance and not is_listed else []
        splits = splits or splitter.split(cases.groups, cases.target.labels, *self._spent(None, cases))
        for split in splits if is_listed else ():
            self._fit_for(split, cases)
        return splits

    def _overlaps(self, cases: Cases) -> list[Overlap]:
        if self._compared is None or self._compared[0] is not cases:
            cohort, store = cases.features.samples.cohort, cases.features.store
            self._compared = (
                cases,
                self.provenance.overlaps(cohort, store, self.same_subjects) if self.provenance else [],
            )
        return self._compared[1]

    def _spent(self, split: str | None, cases: Cases) -> tuple[set[str], set[str]]:
        """The groups that a fit of the source (by default its final one) has seen, and those of them that trained it.

        The first may not test. The second may not validate either, or they would favour the epochs nearest the source.
        """
        seen, trained = set[int](), set[int]()
        for overlap in self._overlaps(cases):
            assert self.provenance is not None
            seen |= overlap.seen(split or self.provenance.final)
            trained |= overlap.trained(split or self.provenance.final)
        return cases.groups.holding(seen), cases.groups.holding(trained)

    def _inherited(self, cases: Cases, splitter: Splitter) -> list[Split]:
        assert self.provenance is not None
        theirs = [split for split in self.provenance.splits if (split.repeat or 0) < splitter.repeats]
        n_folds, strata = sum(split.repeat == 0 for split in theirs), strata_of(cases.group_of, cases.y)
        shared = cases.groups.holding(self._overlaps(cases)[0].member_of)
        has_repeats = max(split.repeat or 0 for split in theirs) + 1 == splitter.repeats
        if not (shared and has_repeats and splitter.folds in (None, n_folds) and all(map(self._fit_file, theirs))):
            return []
        newcomers: dict[str, Split] = {}
        with suppress(InputError):  # Too few to split: they all train.
            new = {name: stratum for name, stratum in strata.items() if name not in shared}
            like_theirs = replace(splitter, folds=n_folds if n_folds > 1 else None)
            newcomers = {split.name: split for split in like_theirs.of_strata(new, cases.groups.kind)}
        splits = []
        for split in theirs:
            extra = newcomers.get(split.name, Split(None, None, [], [], []))
            seen, trained = self._spent(split.name, cases)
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
        path = fit_folder(self.model.path.parent, split.name) / "model.pt"
        return self.model.path if split.name == self.provenance.final else path if path.exists() else None

    def _fit_for(self, split: Split, cases: Cases) -> Split | None:
        """The source's fit to start from: its final one, unless that has spent groups which this split holds out."""
        if self.provenance is None:
            return None
        by_name = {theirs.name: theirs for theirs in self.provenance.splits if self._fit_file(theirs)}
        for name in (name for name in (self.provenance.final, split.name) if name in by_name):
            seen, trained = self._spent(name, cases)
            if split.validation and seen.isdisjoint(split.test) and trained.isdisjoint(split.validation):
                return by_name[name]
        raise InputError(
            f"{self.model.path}: was trained on the test or validation subjects of split {split.name}. Hold out others."
        )

    def extend(self, ours: Provenance, cases: Cases) -> Provenance:
        """Add whom the source has seen to the record of the model that starts from it."""
        if self.mode == "scratch" or self.provenance is None:
            return replace(ours, complete=self.mode == "scratch")
        origins = {split.name: origin.name for split in ours.splits if (origin := self._fit_for(split, cases))}
        earlier = [
            replace(
                study,
                seen={name: study.seen[origin] for name, origin in origins.items()},
                validated={name: study.validated.get(origin, []) for name, origin in origins.items()},
            )
            for study in self.provenance.studies
        ]
        return replace(ours, studies=ours.studies + earlier, complete=self.provenance.complete)

"""A cohort, cut and prepared as a trained model's own data were."""

from dataclasses import asdict, replace

import numpy as np

from monai_fmri.cohorts.covariates import lacking_any
from monai_fmri.cohorts.groups import Groups
from monai_fmri.cohorts.ledger import Ledger
from monai_fmri.cohorts.records import Cohort
from monai_fmri.cohorts.samples import Samples, TrialTiming
from monai_fmri.cohorts.trials import cut_trials
from monai_fmri.cohorts.windows import cut_windows, sliding_windows
from monai_fmri.data.look_alikes import look_alikes
from monai_fmri.data.prepare import prepare_for_model
from monai_fmri.errors import InputError
from monai_fmri.experiments.models import TrainedModel
from monai_fmri.experiments.provenance import UNCHECKED, Provenance
from monai_fmri.features.base import Features
from monai_fmri.features.maps import events_or_maps
from monai_fmri.features.subjects import Subjects
from monai_fmri.files import Json
from monai_fmri.targets.base import Labels
from monai_fmri.targets.outcomes import read_outcomes


class NewScans:
    """With `sliding`, or by default if there are no events, a decoder gets a window from every frame.

    An empty cohort passes through all of this, so that MONAI can inspect a config that is given no data.
    """

    def __init__(
        self,
        model: TrainedModel,
        cohort: Cohort,
        cache_dir: str | None = None,
        sliding: bool | str = False,
        most_copies: float = 0.0,
    ) -> None:
        self.model, self.cohort, self.cache_dir = model, cohort, cache_dir
        self.samples = self._cut(sliding)
        if cohort.runs and not self.samples.items:
            what = "window to predict" if model.spec.kind == "decoding" else "usable trial or run"
            raise InputError(
                f"{cohort.root}: no {what}. Left out: {'; '.join(Ledger.of(cohort, self.samples).left_out.lines())}."
            )
        self.store = prepare_for_model(
            cohort, layout=model.layout, strategy=model.strategy, cache_dir=cache_dir, most_copies=most_copies
        )
        self.provenance = Provenance.read(model.path.parent)
        self.warnings = [] if self.provenance and self.provenance.complete else [UNCHECKED]

    def _cut(self, sliding: bool | str) -> Samples:
        spec, cohort, confounds = self.model.spec, self.cohort, self.model.strategy.confounds
        if isinstance(spec.timing, TrialTiming):
            trials = cut_trials(cohort, keep_absent_types=True, confounds=confounds, **asdict(spec.timing))
            reasons = lacking_any(cohort.participants, list(spec.adjust) if cohort.runs else [], cohort.subjects)
            if spec.timing.trial_types:  # Its probabilities would be those of a model that has most of its input.
                with_trials = {sample.subject for sample in trials.items if sample.label >= 0}
                reasons |= dict.fromkeys(set(cohort.subjects) - with_trials, "no usable trial")
            return trials.without(lambda sample: reasons.get(sample.subject))
        lacking = [index for index, run in enumerate(cohort.runs) if not any(event.wanted for event in run.events)]
        if not self.model.of_maps and (sliding is True or (sliding == "auto" and len(lacking) == len(cohort.runs))):
            return sliding_windows(cohort, classes=spec.classes, n_frames=spec.n_frames, timing=spec.timing)
        samples = cut_windows(cohort, classes=spec.classes, confounds=confounds, **asdict(spec.timing))
        samples.reasons |= dict.fromkeys(lacking, "no events (`--sliding true` predicts it)")
        return samples

    def features(self, samples: Samples) -> Features:
        """Of these or some of these `samples`, with what the scans lack filled in."""
        features: Features
        if self.model.spec.kind != "decoding":
            features = Subjects(samples, self.store, self.cache_dir, self.model.spec.adjust, self.model.regions)
        else:
            features = events_or_maps(
                samples, self.store, self.cache_dir, self.model.spec.estimates and not samples.is_sliding
            )
        if self.store.lacks_voxels and self.model.mean_response is not None:
            return features.filled(self.model.mean_response)
        return features.completed()  # For a model that holds no mean, that of these runs is the nearest thing.

    def unseen(self, same_subjects: bool | str, group: str | None) -> Samples:
        """The samples of subjects that took no part in the model's fit, as far as it has a record of those."""
        samples, cohort, provenance = self.samples, self.cohort, self.provenance
        if provenance is None or not cohort.runs:
            return samples
        overlaps = provenance.overlaps(cohort, self.store, same_subjects)
        seen = {index for overlap in overlaps for index in overlap.seen(provenance.final)}
        if provenance.group not in ("subject", "run") and cohort.participants.find(provenance.group):
            # Those who share a group with a training subject are no more new than in the training run's own splits.
            column = cohort.participants.column(provenance.group)
            known = {column.get(cohort.runs[index].subject) for index in seen} - {None}
            seen |= {index for index, run in enumerate(cohort.runs) if column.get(run.subject) in known}
        if seen and group is None:
            people = Groups(samples).with_look_alikes(look_alikes(cohort, self.store))
            spent = people.holding(seen)
            seen |= {index for index, name in people.of_run.items() if name in spent}
        unseen = samples.without(lambda sample: "seen in the model's training" if sample.run in seen else None)
        if not unseen.items:
            way_out = "If they are other people with the same ids, set `--same_subjects false`."
            if same_subjects is False or overlaps[0].recognised >= seen:
                way_out = "Their scans are recognised by content, whatever their ids."
            raise InputError(
                f"{cohort.root}: all these subjects trained the model, so none can test it; the run's metrics.json has "
                f"its held-out score. {way_out}"
            )
        return unseen

    def outcomes(
        self,
        trials: Samples,
        target: str | None,
        positive: str | None,
        site: str | None,
        covariates: list[str] | None,
        classes: list[str] | Json | None = None,
    ) -> Labels:
        """The training run's columns serve where none are given and this cohort has them too."""
        spec, has = self.model.spec, self.cohort.participants.find
        if not self.cohort.runs:
            return Labels(trials, spec.classes, *np.empty((3, 0), int))
        covariates = covariates or [name for name in spec.covariates or [] if has(name)]
        if lacking := [name for name in spec.covariates or [] if not has(name)]:
            trials.notes.append(f"The training run's covariates {', '.join(lacking)} are not in this cohort's table.")
        site = site or (spec.site if spec.site and has(spec.site) else None)
        classes = classes or spec.selection
        labels = read_outcomes(
            trials, target or spec.target, positive, site, covariates, classes=classes, like=spec.classes
        )
        return replace(labels, adjust=spec.adjust)

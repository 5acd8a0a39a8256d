"""Models that decode events without seeing the brain."""

from collections.abc import Hashable

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from monai_fmri.cohorts.design import event_responses
from monai_fmri.cohorts.groups import Groups
from monai_fmri.cohorts.samples import Samples, by_run, labels_of
from monai_fmri.data.coverage import missing_by_cell
from monai_fmri.estimators.controls import Control
from monai_fmri.evaluation.associations import ALARM_LEVEL, association_p, explained_share, shuffled_by_run
from monai_fmri.evaluation.controls import Controls
from monai_fmri.features.events import Events
from monai_fmri.targets.base import Labels
from monai_fmri.targets.results import Confounding, Evaluation, Scores

MOST_TESTED_EVENTS = 2000
# A control must beat guessing by this much, or a large study would be warned of what cannot matter.
LEAST_GAIN = 0.03
# Of the classes' entropy: two classes split 70 to 30 in one session and 30 to 70 in the other just pass it.
NESTED_SHARE = 0.1


class EventControls(Controls):
    """Head motion; the design, which is onset time and the label-blind response; and whatever is missing."""

    def __init__(self, features: Events, labels: Labels) -> None:
        self.samples, store = labels.samples, features.store
        lacking, values = missing_by_cell(store), dict[str, list[np.ndarray]](design=[], motion=[], coverage=[])
        for index, positions in by_run(self.samples.items).items():
            run = self.samples.cohort.runs[index]
            expected = event_responses(run, run.events).sum(axis=1)
            moved = run.confounds.motion if run.confounds else None
            for sample in (self.samples.items[at] for at in positions):
                frames = np.resize(sample.frames, self.samples.n_frames)
                censored = np.isin(frames, store.scans[index].censored)
                values["design"].append(np.zeros(1) if run.maps else np.append(expected[frames], sample.event.onset))
                # A run with no estimates of motion counts as still, which the control can then see too.
                values["motion"].append(np.zeros(18) if moved is None else _motion_in(moved, frames))
                values["coverage"].append(np.concatenate([censored, [censored.sum()], lacking[index]]))
        self.values = {name: np.array(rows) for name, rows in values.items() if np.any(rows)}

    def estimator(self, seed: int) -> Control:
        return Control(ExtraTreesClassifier(60, min_samples_leaf=2, random_state=seed))

    def confounding(self, evaluation: Evaluation, groups: Groups) -> Confounding:
        """The controls that beat guessing and pass a permutation test, and what the classes are nested in."""
        scores, p_values = evaluation.baselines, {}
        if suspects := [name for name in self.values if name in scores and _beats_guessing(scores[name], evaluation)]:
            runs = list(by_run(self.samples.items).values())
            count = max(2, MOST_TESTED_EVENTS * len(runs) // len(self.samples.items))
            rows = [row for run in np.random.default_rng(0).permutation(len(runs))[:count] for row in runs[run]]
            items = [self.samples.items[row] for row in rows]
            label_sets = shuffled_by_run(labels_of(items), list(by_run(items).values()))
            p_values = {name: association_p(self.values[name][rows], label_sets) for name in suspects}
        found = [name for name, p_value in p_values.items() if p_value <= ALARM_LEVEL]
        if "noise_input" in scores and _decodes_noise(scores["noise_input"], evaluation):
            found.append("noise_input")
        return Confounding([*found, *filter(None, [nested_in(self.samples)])], p_values)


def _motion_in(motion: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """For each of the six parameters: its shift from before the window, and the spread and peak of its steps."""
    steps = motion[frames] - motion[np.maximum(frames - 1, 0)]
    shift = motion[frames].mean(axis=0) - motion[max(frames[0] - 1, 0)]
    return np.concatenate([shift, steps.std(axis=0), np.abs(steps).max(axis=0)])


def _beats_guessing(scores: Scores, evaluation: Evaluation) -> bool:
    return any(
        scores[name].value - evaluation.guessing[name] > LEAST_GAIN for name in ("accuracy", "balanced_accuracy")
    )


def _decodes_noise(scores: Scores, evaluation: Evaluation) -> bool:
    """Fresh noise makes each prediction independent, so here the binomial test at 1% does hold."""
    chance = evaluation.guessing["accuracy"]
    return scores["accuracy"].value - chance > max(
        LEAST_GAIN, 2.33 * (chance * (1 - chance) / evaluation.n_test) ** 0.5
    )


def nested_in(samples: Samples) -> str | None:
    """`session`, `subject` or `run` if those differ in their classes, so that whatever tells them apart decodes."""
    entries, labels = [samples.run_of(sample).entry for sample in samples.items], labels_of(samples.items)
    coarsest_first: list[tuple[str, list[Hashable]]] = [
        ("session", [entry.session for entry in entries]),
        ("subject", [entry.subject for entry in entries]),
        ("session", [(entry.subject, entry.session) for entry in entries]),
        ("run", [sample.run for sample in samples.items]),
    ]
    shares = [explained_share(units, labels) for _, units in coarsest_first]
    if max(shares) > NESTED_SHARE:
        return next(name for (name, _), share in zip(coarsest_first, shares, strict=True) if share > 0.8 * max(shares))
    # With an event or two in each run, no shuffle can differ from the truth.
    holds_one_class = all(len(set(labels[positions])) == 1 for positions in by_run(samples.items).values())
    return "run" if holds_one_class and len(set(labels)) > 1 else None

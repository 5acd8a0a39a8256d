"""Models that decode events without seeing the brain."""

from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from monai_fmri.cohorts.design import event_responses
from monai_fmri.cohorts.samples import Sample, Samples, by_run, labels_of
from monai_fmri.data.coverage import missing_by_cell
from monai_fmri.data.store import Store
from monai_fmri.evaluation.associations import ALARM_LEVEL, association_p, explained_share, shuffled_by_run

MOST_TRAINING_EVENTS = 20_000
MOST_TESTED_EVENTS = 2000
# A control must beat guessing by this much, or a large study would be warned of what cannot matter.
LEAST_GAIN = 0.03
# Of the classes' entropy: two classes split 70 to 30 in one session and 30 to 70 in the other just pass it.
NESTED_SHARE = 0.1


def majority(class_counts: np.ndarray | list[int], n_test: int) -> np.ndarray:
    return np.tile(np.divide(class_counts, np.sum(class_counts)), (n_test, 1))


class EventControls:
    """Majority class; head motion alone; the design alone, which is onset time and the label-blind response."""

    def __init__(self, samples: Samples) -> None:
        self.samples, self.n_classes = samples, len(samples.classes)
        design, motion = {}, {}
        for index, positions in by_run(samples.items).items():
            run = samples.cohort.runs[index]
            expected = event_responses(run, run.events).sum(axis=1)
            moved = run.confounds.motion if run.confounds else None
            for sample in (samples.items[at] for at in positions):
                frames = np.resize(sample.frames, samples.n_frames)
                design[sample] = np.append(expected[frames], sample.event.onset)
                if moved is not None:
                    change = moved[frames] - moved[np.maximum(frames - 1, 0)]
                    shift = moved[frames].mean(axis=0) - moved[max(frames[0] - 1, 0)]
                    motion[sample] = np.concatenate([shift, change.std(axis=0), np.abs(change).max(axis=0)])
        self.features = {"design": design}
        if motion:  # A run with no estimates of motion counts as still, which the control can then see too.
            still = np.zeros_like(next(iter(motion.values())))
            self.features["motion"] = {sample: motion.get(sample, still) for sample in design}

    def add_coverage(self, store: Store) -> None:
        """Where anything is missing: which frames of a window are censored, and which voxels its run lacks."""
        lacking, coverage = missing_by_cell(store), {}
        for sample in self.samples.items:
            censored = np.isin(np.resize(sample.frames, self.samples.n_frames), store.scans[sample.run].censored)
            coverage[sample] = np.concatenate([censored, [censored.sum()], lacking[sample.run]])
        if any(values.any() for values in coverage.values()):
            self.features["coverage"] = coverage

    def probabilities(self, train: list[Sample], test: list[Sample], seed: int) -> dict[str, np.ndarray]:
        results = {"majority": majority(np.bincount(labels_of(train), minlength=self.n_classes), len(test))}
        train = [train[at] for at in np.random.default_rng(seed).permutation(len(train))[:MOST_TRAINING_EVENTS]]
        for name, features in self.features.items():
            trees = ExtraTreesClassifier(60, min_samples_leaf=2, random_state=seed)
            trees.fit([features[sample] for sample in train], labels_of(train))
            results[name] = np.zeros((len(test), self.n_classes))
            results[name][:, trees.classes_] = trees.predict_proba([features[sample] for sample in test])
        return results

    def confounders(self, metrics: dict[str, Any]) -> list[str]:
        """The controls that beat guessing in `metrics` and pass a permutation test, and what classes are nested in."""
        scores = metrics["baselines"]
        found = [name for name in self.features if name in scores and _beats_guessing(scores[name], metrics)]
        if found:
            runs = list(by_run(self.samples.items).values())
            drawn = np.random.default_rng(0).permutation(len(runs))
            count = max(2, MOST_TESTED_EVENTS * len(runs) // len(self.samples.items))
            items = [self.samples.items[at] for run in drawn[:count] for at in runs[run]]
            label_sets = shuffled_by_run(labels_of(items), list(by_run(items).values()))
            tested = {name: np.array([self.features[name][sample] for sample in items]) for name in found}
            found = [name for name in found if association_p(tested[name], label_sets) <= ALARM_LEVEL]
        if "noise_input" in scores and _decodes_noise(scores["noise_input"], metrics):
            found.append("noise_input")
        return [*found, *filter(None, [nested_in(self.samples)])]


def _beats_guessing(score: dict[str, Any], metrics: dict[str, Any]) -> bool:
    gains = score["accuracy"] - metrics["chance"], score["balanced_accuracy"] - metrics["balanced_chance"]
    return max(gains) > LEAST_GAIN


def _decodes_noise(score: dict[str, Any], metrics: dict[str, Any]) -> bool:
    """Fresh noise makes each prediction independent, so here the binomial test at 1% does hold."""
    chance = metrics["chance"]
    return score["accuracy"] - chance > max(LEAST_GAIN, 2.33 * (chance * (1 - chance) / metrics["n_test"]) ** 0.5)


def nested_in(samples: Samples) -> str | None:
    """`session`, `subject` or `run` if those differ in their classes, so that whatever tells them apart decodes."""
    entries, labels = [samples.run_of(sample).entry for sample in samples.items], labels_of(samples.items)
    coarsest_first: list[tuple[str, list[Any]]] = [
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

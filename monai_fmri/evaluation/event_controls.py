"""Models that decode events without seeing the brain."""

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from monai_fmri.cohorts.confounds import read_confounds
from monai_fmri.cohorts.design import event_responses
from monai_fmri.cohorts.samples import Sample, Samples, by_run, labels_of

MOST_TRAINING_EVENTS = 20_000


def majority(class_counts: np.ndarray | list[int], n_test: int) -> np.ndarray:
    return np.tile(np.divide(class_counts, np.sum(class_counts)), (n_test, 1))


class EventControls:
    """Majority class; head motion alone; and the design alone, which is onset time and the label-blind response."""

    def __init__(self, samples: Samples) -> None:
        self.n_classes = len(samples.classes)
        design, motion = {}, {}
        for index, positions in by_run(samples.items).items():
            run = samples.cohort.runs[index]
            expected = event_responses(run, run.events).sum(axis=1)
            moved = read_confounds(run.entry.confounds, run.n_frames).motion if run.entry.confounds else None
            for sample in (samples.items[at] for at in positions):
                frames = np.resize(sample.frames, samples.n_frames)
                design[sample] = np.append(expected[frames], sample.event.onset)
                if moved is not None:
                    change = moved[frames] - moved[np.maximum(frames - 1, 0)]
                    shift = moved[frames].mean(axis=0) - moved[max(frames[0] - 1, 0)]
                    motion[sample] = np.concatenate([shift, change.std(axis=0), np.abs(change).max(axis=0)])
        self.features = {"design": design} | ({"motion": motion} if len(motion) == len(design) else {})

    def probabilities(self, train: list[Sample], test: list[Sample], seed: int) -> dict[str, np.ndarray]:
        results = {"majority": majority(np.bincount(labels_of(train), minlength=self.n_classes), len(test))}
        train = [train[at] for at in np.random.default_rng(seed).permutation(len(train))[:MOST_TRAINING_EVENTS]]
        for name, features in self.features.items():
            trees = ExtraTreesClassifier(60, min_samples_leaf=2, random_state=seed)
            trees.fit([features[sample] for sample in train], labels_of(train))
            results[name] = np.zeros((len(test), self.n_classes))
            results[name][:, trees.classes_] = trees.predict_proba([features[sample] for sample in test])
        return results


def share_of_single_class_runs(samples: Samples) -> float:
    """Where runs hold one class each, anything that tells runs apart also tells the class."""
    runs = by_run(samples.items).values()
    return float(np.mean([len({samples.items[at].label for at in positions}) == 1 for positions in runs]))

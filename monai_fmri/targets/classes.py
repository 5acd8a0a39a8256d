"""Two or more classes, judged by accuracy."""

import numpy as np

from monai_fmri.files import Json
from monai_fmri.targets.base import Target
from monai_fmri.targets.predictions import Predictions
from monai_fmri.targets.results import TESTED_MODELS, Estimate, Evaluation, Scores, scores_to_json
from monai_fmri.words import counted

# What was found, and what follows from it.
NESTED = "whatever tells {0}s apart, such as their noise, also tells the class"
CONFOUNDERS = {
    "motion": ("head motion alone predicts the class", "the model may be reading movement, not activity"),
    "design": (
        "the timing of the design alone predicts the class",
        "accuracy up to that level needs no class-specific brain pattern",
    ),
    "coverage": ("which voxels and frames are missing predicts the class", "the model may be reading those gaps"),
    "noise_input": (
        "the model also decodes when every frame is replaced by noise",
        "looping short events shows it how long they are",
    ),
    **{unit: (f"class is confounded with {unit}", NESTED.format(unit)) for unit in ("subject", "session", "run")},
}
AT_GUESSING = "The interval reaches the level of guessing, so this test does not show that decoding works."


def case_weights(label_sets: np.ndarray) -> np.ndarray:
    """`(sets, cases)`, whose sum over the correct cases is the balanced accuracy."""
    n_classes = label_sets.max() + 1
    counts = np.stack([np.bincount(labels, minlength=n_classes) for labels in label_sets])
    return 1 / np.take_along_axis(counts, label_sets, 1) / np.count_nonzero(counts, axis=1, keepdims=True)


def balanced_accuracy(predictions: Predictions, model: str) -> Estimate:
    """Its interval is that of a proportion among as many cases as would give these weights' variance."""
    weights = case_weights(predictions.labels[None])[0]
    value, n = (
        float(np.clip(weights @ predictions.correct(model), 0, 1)),
        1 / (weights @ weights) / len(predictions.by_repeat),
    )
    return Estimate(value, predictions.precision(model).proportion(value, n))


def per_class(predictions: Predictions, names: list[str]) -> Json:
    """For each class that was tested: its cases, its recall and, if it was ever predicted, its precision."""
    facts = {}
    for label in np.unique(predictions.labels).tolist():
        right, n = predictions.correct()[predictions.predicted() == label], np.sum(predictions.labels == label)
        facts[names[label]] = {
            "n_test": round(n / len(predictions.by_repeat)),
            **scores_to_json({"recall": predictions.recall(label)}),
            "precision": float(right.mean()) if len(right) else None,
        }
    return facts


class Classes(Target):
    measure, tested_measure = "accuracy", "balanced_accuracy"
    interval_method = "Wilson's, with the number of cases reduced by how much groups differ"

    def decisions(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(axis=-1)

    def statistic(self, label_sets: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        return ((decisions == label_sets) * case_weights(label_sets)).sum(axis=1)

    def scores(self, predictions: Predictions, model: str) -> Scores:
        accuracy = predictions.correct(model).mean()
        interval = predictions.precision(model).proportion(accuracy, predictions.n_test)
        return {"accuracy": Estimate(accuracy, interval), "balanced_accuracy": balanced_accuracy(predictions, model)}

    def guessing(self, predictions: Predictions) -> dict[str, float]:
        counts = np.bincount(predictions.labels)
        return {"accuracy": float(counts.max() / counts.sum()), "balanced_accuracy": 1 / int(np.count_nonzero(counts))}

    def facts(self, predictions: Predictions) -> Json:
        by_repeat = [float(predictions.correct()[rows].mean()) for rows in predictions.by_repeat]
        return {"accuracy_by_repeat": by_repeat, "per_class": per_class(predictions, self.labels.names)}

    def summary(self, evaluation: Evaluation) -> str:
        cases = "subjects" if self.labels.column else "maps" if self.labels.samples.cohort.holds_maps else "events"
        tested = f"on {evaluation.n_test} held-out {cases} from {counted(evaluation.n_groups, evaluation.group)}"
        tested += "" if self.labels.rows_on("test").all() else ", in the test conditions"
        tests = [
            f" Permutation test of {TESTED_MODELS[test.model]} (balanced accuracy {test.scores[0]:.3f}): p = "
            f"{test.p_value:.3g}."
            for test in evaluation.tests
        ]
        return f"Accuracy {beside_guessing(evaluation, tested)}{''.join(tests)}"

    def warnings(self, evaluation: Evaluation) -> list[str]:
        floors = [
            f"The permutation tests cannot give a p below about {test.least_p:.2f} here, whatever the effect: there "
            f"are too "
            "few subjects or runs, or `permutations`, for the classes to be relabelled in more ways."
            for test in evaluation.tests[:1]
            if min(test.least_p, test.p_value) > 0.05
        ]
        return [*accuracy_warnings(evaluation), *floors]

    def describe(self, evaluation: Evaluation) -> str:
        is_across = not self.labels.rows_on("test").all()
        across = ", trained on some conditions and tested on others," if is_across else ""
        return f"tell {len(evaluation.classes)} classes apart ({', '.join(evaluation.classes)}){across}"


def _is_even(evaluation: Evaluation) -> bool:
    return evaluation.guessing["accuracy"] - evaluation.guessing["balanced_accuracy"] < 0.005


def _confounder(name: str) -> tuple[str, str]:
    return CONFOUNDERS.get(
        name, (f"{name.replace('_', ' ')} alone predicts the class", "the model may be reading that")
    )


def _finding(evaluation: Evaluation, name: str) -> str:
    finding, scores = _confounder(name)[0], evaluation.baselines.get(name)
    if scores is None:
        return finding
    if _is_even(evaluation):
        return f"{finding} ({scores['accuracy'].value:.2f})"
    return f"{finding} (balanced accuracy {scores['balanced_accuracy'].value:.2f})"


def beside_guessing(evaluation: Evaluation, tested: str) -> str:
    """The accuracy and what guessing gets, with every control that succeeds in that sentence."""
    accuracy, guessing, is_even = evaluation.scores["accuracy"], evaluation.guessing, _is_even(evaluation)
    (low, high), guess = accuracy.bounds, "chance" if is_even else "always answering the commonest class gets"
    text = f"{accuracy.value:.3f} (95% interval {low:.2f} to {high:.2f}; {guess} {guessing['accuracy']:.3f}) {tested}"
    findings = " and ".join(_finding(evaluation, name) for name in evaluation.confounding.found)
    text += f", but {findings}." if findings else "."
    if not is_even:
        balanced = evaluation.scores["balanced_accuracy"].value
        text += f" Balanced accuracy {balanced:.3f} (chance {guessing['balanced_accuracy']:.3f})."
    return text


def accuracy_warnings(evaluation: Evaluation) -> list[str]:
    guessing = max(evaluation.guessing["accuracy"], evaluation.baselines["majority"]["accuracy"].value)
    warnings = [AT_GUESSING] if evaluation.scores["accuracy"].bounds[0] <= guessing else []
    for name in evaluation.confounding.found:
        finding = _finding(evaluation, name)
        warnings.append(f"{finding[0].upper()}{finding[1:]}: {_confounder(name)[1]}.")
    return warnings

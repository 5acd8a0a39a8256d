"""The sections of a decoding report."""

from typing import Any

import numpy as np

from monai_fmri.cohorts.samples import Samples
from monai_fmri.evaluation.predictions import Predictions
from monai_fmri.explain.decoding import Explanation
from monai_fmri.report import charts
from monai_fmri.report.page import Block, Picture, Section, Table, Text, interval

RIVALS = {
    "attention_path": "Attention path alone",
    "voxel_path": "Voxel path alone",
    "majority": "Majority class",
    "motion": "Head motion alone",
    "design": "Design timing alone",
    "coverage": "Missing data alone",
    "noise_input": "This model on pure noise",
}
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
MAPS = {
    "grad_cam": "Grad-CAM: where the attention path found evidence for each class, averaged over held-out events that "
    "it classified correctly.",
    "gradient_x_input": "Gradient × input, using only gradients two standard deviations beyond their mean: where "
    "the attention path found evidence for each class, averaged over held-out events that it classified correctly.",
    "pattern": "Activation patterns of the voxel path: how each class differs from the average event in the training "
    "data. Unlike its weights, these can be read as activity.",
}


def _is_even(metrics: dict[str, Any]) -> bool:
    return metrics["chance"] - metrics["balanced_chance"] < 0.005


def _finding(metrics: dict[str, Any], name: str) -> str:
    score = metrics["baselines"].get(name)
    if score is None:
        return CONFOUNDERS[name][0]
    shown = f"{score['accuracy']:.2f}" if _is_even(metrics) else f"balanced accuracy {score['balanced_accuracy']:.2f}"
    return f"{CONFOUNDERS[name][0]} ({shown})"


def beside_guessing(metrics: dict[str, Any], tested: str) -> str:
    """The score and what guessing gets on the same measure, with every control that succeeds in that sentence."""
    (low, high), is_even = metrics["accuracy_ci"], _is_even(metrics)
    guess = "chance" if is_even else "always answering the commonest class gets"
    text = f"{metrics['accuracy']:.3f} (95% interval {low:.2f} to {high:.2f}; {guess} {metrics['chance']:.3f}) {tested}"
    findings = " and ".join(_finding(metrics, name) for name in metrics["confounded_by"])
    text += f", but {findings}." if findings else "."
    if not is_even:
        text += f" Balanced accuracy {metrics['balanced_accuracy']:.3f} (chance {metrics['balanced_chance']:.3f})."
    return text


def headline(metrics: dict[str, Any], kind: str) -> str:
    tested = f"on {metrics['n_test']} held-out events from {metrics['n_test_groups']} {kind}(s)"
    return f"Accuracy {beside_guessing(metrics, tested)}"


def rival_scores(metrics: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {"This model": metrics} | {
        title: metrics["baselines"][name] for name, title in RIVALS.items() if name in metrics["baselines"]
    }


def control_warnings(metrics: dict[str, Any]) -> list[str]:
    guessing = max(metrics["chance"], metrics["baselines"]["majority"]["accuracy"])
    warnings = [AT_GUESSING] if metrics["accuracy_ci"][0] <= guessing else []
    for name in metrics["confounded_by"]:
        finding = _finding(metrics, name)
        warnings.append(f"{finding[0].upper()}{finding[1:]}: {CONFOUNDERS[name][1]}.")
    return warnings


def result_section(metrics: dict[str, Any], predictions: Predictions, kind: str, warnings: list[str]) -> Section:
    models = rival_scores(metrics)
    points = {title: (score["accuracy"], score["accuracy_ci"]) for title, score in models.items()}
    rows = [[title, interval(*points[title]), f"{score['balanced_accuracy']:.2f}"] for title, score in models.items()]
    caption = f"All on the same splits, with 95% intervals over {kind}s."
    blocks: list[Block] = [
        Text(headline(metrics, kind), "lead"),
        *(Text(warning, "warning") for warning in warnings),
        [
            charts.scores(points, "Accuracy", metrics["chance"], caption),
            charts.confusion(predictions.confusion(), predictions.classes),
        ],
        Table(["Model", "Accuracy (95% interval)", "Balanced accuracy"], rows),
    ]
    return Section("Result", blocks)


def describe_windows(samples: Samples, estimates: bool) -> str:
    timing = samples.timing
    if timing["whole_events"]:
        return f"Each event was looped or cut to {samples.n_frames} frames, as in the paper."
    text = (
        f"Every event has a window of {samples.n_frames} frames, {timing['frame_interval']:g} s apart, from "
        f"{timing['delay']:g} s after its onset."
    )
    if samples.overlap:
        text += f" On average {samples.overlap:.0%} of a window is shared with the responses to other events."
    return f"{text} The voxel path reads GLM estimates, with all events modelled." if estimates else text


def fitting_section(results: dict[str, dict[str, Any]], *method: str) -> Section:
    """`results` holds each fit's record by the name of its split."""
    first = next(iter(results.values()))
    curves = [
        charts.learning_curves(
            [fit["histories"][stage] for fit in results.values() if stage in fit["histories"]], stage
        )
        for stage in first["histories"]
    ]
    blocks: list[Block] = [*map(Text, method), *([curves] if curves else [])]
    if first["choices"]:
        rows = [[name, *(f"{value:.3g}" for value in fit["choices"].values())] for name, fit in results.items()]
        blocks.append(Table(["Split", *first["choices"]], rows, "Chosen inside each fit", len(rows) > 6))
    return Section("Fitting", blocks)


def time_pictures(explanation: Explanation, classes: list[str], seconds: np.ndarray, weights: Any) -> list[Picture]:
    axis, pictures = "Seconds after onset", []
    for name, label, caption in (
        ("importance", "Fall in the class's logit", "Importance of each frame: what blanking it costs."),
        ("attention", "Attention", "Attention of the pooling token, averaged over heads and layers."),
    ):
        series = {classes[label]: (seconds, means[name]) for label, means in explanation.means.items() if name in means}
        pictures += [charts.lines(series, axis, label, caption)] if series else []  # type: ignore[arg-type]
    if weights is not None:
        pictures.append(
            charts.lines({"": (seconds, weights)}, axis, "Weight", "The voxel path's weight for each frame.")
        )
    if explanation.scatter is not None and explanation.scatter_labels is not None:
        caption = "t-SNE of the final embeddings of held-out events, from the first fit."
        pictures.append(charts.scatter(explanation.scatter, explanation.scatter_labels, classes, caption))
    return pictures

"""The sections of a report on scans that were only predicted."""

import numpy as np

from monai_fmri.cohorts.samples import Samples, by_run
from monai_fmri.features.base import Features
from monai_fmri.features.subjects import Subjects
from monai_fmri.report import charts
from monai_fmri.report.page import Block, Section, Table, Text
from monai_fmri.targets.two_classes import RESEARCH_USE

MOST_PLOTTED = 12


def predicted_summary(features: Features, target: str | None) -> str:
    if isinstance(features, Subjects):
        return f"Predicted {target} for {len(features)} subject(s); see predictions.tsv."
    if features.samples.cohort.holds_maps:
        return f"Predicted {len(features)} maps; see predictions.tsv."
    unit = "window" if features.samples.is_sliding else "event"
    return f"Predicted {len(features)} {unit}s in {len(by_run(features.items))} run(s); see predictions.tsv."


def predicted_sections(
    summary: str, features: Features, probabilities: np.ndarray, classes: list[str], class_counts: list[int]
) -> list[Section]:
    """`class_counts` are those of the model's training."""
    blocks: list[Block] = [Text(summary, "lead")]
    if isinstance(features, Subjects):
        caveat = (
            f"Probabilities are calibrated to the training cohort, in which {class_counts[1]} of {sum(class_counts)} "
            "had this outcome. The training report says how far to trust them."
        )
        columns = ["Subject", f"Probability of {classes[1]}", *(f"{name} trials" for name in features.samples.classes)]
        each = zip(features.subjects, probabilities[:, 1], features.counts, strict=True)
        rows = [[subject, f"{chance:.2f}", *counts] for subject, chance, counts in each]
        return [Section("Result", [*blocks, Text(RESEARCH_USE, "warning"), Text(caveat), Table(columns, rows)])]
    counts = np.bincount(probabilities.argmax(axis=1), minlength=len(classes))
    blocks += [
        Text("No accuracy is given here: evaluate.json measures it, leaving out the model's training subjects."),
        Table(["Class", "Times predicted"], list(zip(classes, counts, strict=True))),
    ]
    over_time = _over_time(features.samples, probabilities) if features.samples.is_sliding else []
    return [Section("Result", blocks), Section("Over time", over_time)]


def _over_time(samples: Samples, probabilities: np.ndarray) -> list[Block]:
    blocks: list[Block] = [
        Text("The model has no class for rest, so between events it must choose among those it knows.")
    ]
    for run, positions in list(by_run(samples.items).items())[:MOST_PLOTTED]:
        onsets = [samples.items[at].event.onset for at in positions]
        series = {name: (onsets, probabilities[positions, label]) for label, name in enumerate(samples.classes)}
        blocks.append(charts.lines(series, "Onset (s)", "Probability", samples.cohort.runs[run].name, 9.5))
    return blocks

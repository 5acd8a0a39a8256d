"""The sections of a report on scans that were only predicted."""

import numpy as np

from monai_fmri.cohorts.samples import Samples, by_run
from monai_fmri.features.base import Features
from monai_fmri.features.subjects import Subjects
from monai_fmri.report import charts
from monai_fmri.report.page import Block, Section, Table, Text
from monai_fmri.targets.verdicts import RESEARCH_USE
from monai_fmri.words import counted

MOST_PLOTTED = 12


def predicted_summary(features: Features, target: str | None) -> str:
    if isinstance(features, Subjects):
        return f"Predicted {target} for {counted(len(features), 'subject')}; see predictions.tsv."
    if features.samples.cohort.holds_maps:
        return f"Predicted {counted(len(features), 'map')}; see predictions.tsv."
    unit = "window" if features.samples.is_sliding else "event"
    return (
        f"Predicted {counted(len(features), unit)} in "
        f"{counted(len(by_run(features.items)), 'run')}; see predictions.tsv."
    )


def predicted_sections(
    summary: str, features: Features, probabilities: np.ndarray, classes: list[str], class_counts: list[int]
) -> list[Section]:
    """`class_counts` are those of the model's training."""
    blocks: list[Block] = [Text(summary, "lead")]
    if isinstance(features, Subjects):
        return [
            Section(
                "Result",
                [*blocks, Text(RESEARCH_USE, "warning"), *_of_subjects(features, probabilities, classes, class_counts)],
            )
        ]
    counts = np.bincount(probabilities.argmax(axis=1), minlength=len(classes))
    blocks += [
        Text("No accuracy is given here: evaluate.json measures it, leaving out the model's training subjects."),
        Table(["Class", "Times predicted"], list(zip(classes, counts, strict=True))),
    ]
    over_time = _over_time(features.samples, probabilities) if features.samples.is_sliding else []
    return [Section("Result", blocks), Section("Over time", over_time)]


def _of_subjects(features: Subjects, outputs: np.ndarray, classes: list[str], class_counts: list[int]) -> list[Block]:
    if classes:
        first = int(len(classes) == 2)
        counts = ", ".join(f"{name} {count}" for name, count in zip(classes, class_counts, strict=True))
        caveat = f"Probabilities are calibrated to the training cohort ({counts})."
        columns, cells = (
            [f"Probability of {name}" for name in classes[first:]],
            [[f"{p:.2f}" for p in row] for row in outputs[:, first:]],
        )
    else:
        caveat = "The interval holds for subjects like those of the training cohort."
        columns = ["Predicted", "95% prediction interval"]
        cells = [[f"{value:.4g}", f"{value - half:.4g} to {value + half:.4g}"] for value, half in outputs]
    columns = ["Subject", *columns, *(f"{name} {features.unit}s" for name in features.samples.classes)]
    rows = [[name, *own, *counts] for name, own, counts in zip(features.subjects, cells, features.counts, strict=True)]
    return [Text(f"{caveat} The training report says how far to trust it."), Table(columns, rows)]


def _over_time(samples: Samples, probabilities: np.ndarray) -> list[Block]:
    blocks: list[Block] = [
        Text("The model has no class for rest, so between events it must choose among those it knows.")
    ]
    for run, positions in list(by_run(samples.items).items())[:MOST_PLOTTED]:
        onsets = [samples.items[at].event.onset for at in positions]
        series = {name: (onsets, probabilities[positions, label]) for label, name in enumerate(samples.classes)}
        blocks.append(charts.lines(series, "Onset (s)", "Probability", samples.cohort.runs[run].name, 9.5))
    return blocks

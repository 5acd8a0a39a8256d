"""Tables 3 to 5 and Figure 4 of the AX-CPT paper, from this run, with the paper's figures alongside."""

from pathlib import Path

import numpy as np

from monai_fmri.cohorts.samples import Samples, TrialTiming
from monai_fmri.evaluation.cross_validation import Explanations
from monai_fmri.report import charts
from monai_fmri.report.page import Block, Section, Table, Text
from monai_fmri.tables import write_table
from monai_fmri.targets.predictions import Predictions
from monai_fmri.written import claim_file

SCHEMES = {
    "scratch": "Train from scratch",
    "finetune": "Fine-tune all",
    "freeze1": "Freeze block 1",
    "freeze2": "Freeze blocks 1 and 2",
    "freeze3": "Freeze blocks 1 to 3",
}
FUSIONS = {"vote": "Vote", "max": "Max pooling", "mean": "Mean pooling"}
COMBINATIONS = ["Majority vote", "Weighted average", "Ensemble"]
# Percent correct as Shi, Smucny and Davidson (2022) report it, for the types AX, AY, BX and BY.
PAPER = {
    "table3": {
        "Train from scratch": [62.7, 66.7, 54.9],
        "Fine-tune all": [68.6, 70.5, 62.7],
        "Freeze block 1": [68.6, 68.6, 60.8],
        "Freeze blocks 1 and 2": [64.8, 64.8, 56.8],
        "Freeze blocks 1 to 3": [58.8, 60.8, 54.9],
    },
    "table4": {
        "Vote": [66.7, 60.7, 62.7, 58.4, 64.6, 66.7, 68.6],
        "Max pooling": [74.5, 64.6, 68.6, 58.4, 68.6, 72.6, 72.6],
        "Mean pooling": [72.6, 68.6, 70.5, 62.7, 68.6, 72.6, 75.6],
    },
    "table5": {
        "AX": [72.6, 66.7, 60.8, 64.8, 64.8, 64.8, 66.7],
        "AY": [68.6, 60.8, 56.9, 58.8, 60.8, 62.7, 66.7],
        "BX": [70.5, 64.8, 62.8, 60.8, 66.7, 64.8, 68.6],
        "BY": [62.7, 56.9, 54.9, 52.9, 58.8, 56.9, 60.8],
    },
}
CAPTIONS = {
    "table3": "Table 3: transfer from the first trial type.",
    "table4": "Table 4: fusion of trials, and of trial types.",
    "table5": "Table 5: each frame blocked in turn.",
}


def _percent_correct(chances: np.ndarray, predictions: Predictions) -> np.ndarray:
    """`(2, ...)`: mean and deviation over repeats, among the subjects who have a prediction."""
    labels = predictions.labels.reshape(-1, *[1] * (chances.ndim - 1))
    correct, known = (chances > 0.5) == labels, ~np.isnan(chances)
    each = [
        100 * (correct & known)[rows].sum(axis=0) / known[rows].sum(axis=0).clip(1) for rows in predictions.by_repeat
    ]
    return np.stack([np.mean(each, axis=0), np.std(each, axis=0, ddof=len(each) > 1)])


def paper_tables_section(
    folder: Path, fits: list[Explanations], predictions: Predictions, trials: Samples[TrialTiming]
) -> Section:
    """`fits` holds each test fold's tables, in the order of `predictions`. Also writes them to `tables/`."""
    if not fits:
        return Section("")
    types = trials.classes

    def scores(name: str) -> np.ndarray:
        return _percent_correct(np.concatenate([fit[name].numpy() for fit in fits]), predictions)

    fusion, blocking = {title: scores(f"fusion/{name}") for name, title in FUSIONS.items()}, scores("blocking")
    frames = [f"Cue {n + 1}" for n in range(len(trials.timing.cue_offsets))]
    frames += [f"Probe {n + 1}" for n in range(len(trials.timing.probe_offsets))]
    tables = {
        "table3": (
            types[1:],
            {title: scores(f"scheme/{name}")[:, 1:] for name, title in SCHEMES.items() if f"scheme/{name}" in fits[0]},
        ),
        "table4": ([*types, *COMBINATIONS], {title: values[:, :-1] for title, values in fusion.items()}),
        "table5": (
            ["None", *frames],
            {
                name: np.column_stack([fusion["Mean pooling"][:, kind], blocking[:, kind]])
                for kind, name in enumerate(types)
            },
        ),
    }
    is_comparable = types == list(PAPER["table5"]) and len(frames) == 6
    introduction = (
        "Percent of held-out subjects classified correctly, as mean ± deviation over repeats. The best cell of a table "
        "is not an estimate of accuracy."
    )
    blocks: list[Block] = [
        Text(introduction + " In brackets are the paper's figures, on its own 51 patients." * is_comparable)
    ]
    for name, (columns, rows) in tables.items():
        cells, records = [], []
        for title, values in rows.items():
            quoted = PAPER[name][title] if is_comparable else [None] * len(columns)
            cells.append([title])
            for column, (mean, deviation), paper in zip(columns, values.T, quoted, strict=True):
                cells[-1].append(f"{mean:.1f} ± {deviation:.1f}" + (f"\n[{paper}]" if paper else ""))
                records.append({"row": title, "column": column, "mean": mean, "deviation": deviation, "paper": paper})
        write_table(claim_file(folder, f"tables/{name}.tsv"), records, trials.cohort.simulated)
        blocks.append(Table(["", *columns], cells, CAPTIONS[name]))
    chosen = fusion["Mean pooling"][:, [*range(len(types)), -1, -2]].T / 100
    points = {
        name: (mean, [mean - spread, mean + spread])
        for name, (mean, spread) in zip([*types, "Model MV", "Ensemble"], chosen, strict=True)
    }
    caption = (
        "Figure 4: mean pooling. Bars are deviations over repeats, not intervals. Model MV averages the trial types."
    )
    return Section(
        "The paper's tables", [*blocks, charts.scores(dict(reversed(points.items())), "Accuracy", 0.5, caption)]
    )

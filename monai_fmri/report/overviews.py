"""Reports over several experiments: subjects decoded separately, and the variants of a table."""

from typing import Any

import numpy as np

from monai_fmri.cohorts.records import LeftOut
from monai_fmri.report import charts
from monai_fmri.report.data_sections import left_out_table
from monai_fmri.report.decoding import control_warnings, rival_scores
from monai_fmri.report.page import Block, Section, Table, Text, interval


def mean_and_deviation(mean: float | None, deviation: float | None) -> str:
    return "" if mean is None else f"{mean:.3f}" if deviation is None else f"{mean:.3f} ± {deviation:.3f}"


def within_subject_headline(metrics: dict[str, Any]) -> str:
    return (
        f"Mean accuracy {interval(metrics['accuracy'], metrics['accuracy_ci'])} over {metrics['n_subjects']} "
        f"subject(s); chance {metrics['chance']:.3f}; p = {metrics['p_value']:.3g}."
    )


def within_subject_sections(metrics: dict[str, Any], each: dict[str, Any], *ledgers: LeftOut) -> list[Section]:
    points = {title: (score["accuracy"], score["accuracy_ci"]) for title, score in rival_scores(metrics).items()}
    rows = [[subject, interval(one["accuracy"], one["accuracy_ci"]), one["n_test"]] for subject, one in each.items()]
    method = (
        "Each subject was decoded across their own runs, and has a report and a model in subjects/. The p value is a "
        "one-sided Wilcoxon test of balanced accuracy against chance: it shows an effect in some subjects, not in most."
    )
    result: list[Block] = [
        Text(within_subject_headline(metrics), "lead"),
        *(Text(warning, "warning") for warning in control_warnings(metrics)),
        Text(method),
        charts.scores(points, "Accuracy", metrics["chance"], "Means, with 95% intervals over subjects."),
    ]
    subjects = Table(["Subject", "Accuracy (95% interval over runs)", "Events"], rows)
    return [Section("Result", result), Section("Subjects", [subjects, left_out_table(*ledgers)])]


def comparison_sections(rows: list[dict[str, Any]], variants: dict[str, Any], each: dict[str, Any]) -> list[Section]:
    cells = [
        [row["model"], mean_and_deviation(row["mean"], row["deviation"]), f"{row['chance']:.3f}"]
        + [mean_and_deviation(row["paper_mean"], row["paper_deviation"])]
        for row in rows
    ]
    text = (
        f"Test accuracy, as mean ± deviation over {rows[0]['splits']} split(s) of subjects. The last column is quoted "
        "from Nguyen et al., who split HCP by instance; it is not a result of this run. Each row has its own report "
        "in variants/."
    )
    blocks: list[Block] = [Text(text), Table(["Model", "This run", "Chance", "The paper's (HCP)"], cells)]
    for row in rows:
        warnings = control_warnings(each[row["variant"]])
        blocks += [Text(f"{row['model']}: {warning}", "warning") for warning in warnings if "noise" in warning]
    figures: dict[str, dict[str, Any]] = {}
    for name, variant in variants.items():
        if "figure" in variant:
            histories = [list(stages.values())[-1] for stages in each[name]["learning_curves"].values()]
            curve = np.mean(
                [[row["val_accuracy"] for row in own[: min(map(len, histories))]] for own in histories], axis=0
            )
            figures.setdefault(variant["figure"], {})[variant["title"]] = (np.arange(1, len(curve) + 1), curve)
    pictures = [charts.lines(series, "Epoch", "Validation accuracy", title, 7.0) for title, series in figures.items()]
    return [Section("Table", blocks), Section("Figure 3: fine-tuning against training from scratch", list(pictures))]

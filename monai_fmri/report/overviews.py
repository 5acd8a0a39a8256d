"""Reports over several experiments: subjects decoded separately, and the variants of a table."""

from typing import Any

import numpy as np

from monai_fmri.cohorts.ledger import Ledger
from monai_fmri.evaluation.associations import ALARM_LEVEL
from monai_fmri.report import charts
from monai_fmri.report.data_sections import ledger_blocks
from monai_fmri.report.decoding import CONFOUNDERS, beside_guessing, control_warnings, rival_scores
from monai_fmri.report.page import Block, Section, Table, Text, interval


def mean_and_deviation(mean: float | None, deviation: float | None) -> str:
    return "" if mean is None else f"{mean:.3f}" if deviation is None else f"{mean:.3f} ± {deviation:.3f}"


def within_subject_headline(metrics: dict[str, Any]) -> str:
    tested = f"over {metrics['n_subjects']} subject(s), p = {metrics['p_value']:.3g}"
    return f"Mean accuracy {beside_guessing(metrics, tested)}"


def within_subject_warnings(metrics: dict[str, Any], each: dict[str, Any]) -> list[str]:
    """The group's own, then whatever was said of only some subjects."""
    warnings = control_warnings(metrics)
    for name, (finding, _) in CONFOUNDERS.items():
        subjects = [subject for subject, one in each.items() if name in one["confounded_by"]]
        if subjects and name not in metrics["confounded_by"]:
            warnings.append(
                f"In {len(subjects)} of {len(each)} subjects ({', '.join(subjects)}) {finding}. False alarms alone "
                f"would give {ALARM_LEVEL * len(each):.2g}."
            )
    others = (text for one in each.values() for text in one["warnings"] if text not in control_warnings(one))
    return [*warnings, *dict.fromkeys(others)]


def within_subject_sections(metrics: dict[str, Any], each: dict[str, Any], ledger: Ledger) -> list[Section]:
    points = {title: (score["accuracy"], score["accuracy_ci"]) for title, score in rival_scores(metrics).items()}
    rows = [[subject, interval(one["accuracy"], one["accuracy_ci"]), one["n_test"]] for subject, one in each.items()]
    method = (
        "Each subject was decoded across their own runs, and has a report and a model in subjects/. The p value is a "
        "one-sided Wilcoxon test of balanced accuracy against chance: it shows an effect in some subjects, not in most."
    )
    result: list[Block] = [
        Text(within_subject_headline(metrics), "lead"),
        *(Text(warning, "warning") for warning in within_subject_warnings(metrics, each)),
        Text(method),
        charts.scores(points, "Accuracy", metrics["chance"], "Means, with 95% intervals over subjects."),
    ]
    subjects = Table(["Subject", "Accuracy (95% interval over runs)", "Events"], rows)
    return [Section("Result", result), Section("Subjects", [subjects, *ledger_blocks(ledger)])]


def comparison_summary(title: str, rows: list[dict[str, Any]], each: dict[str, Any]) -> str:
    names = dict.fromkeys(name for one in each.values() for name in one["confounded_by"])
    findings = " and ".join(CONFOUNDERS[name][0] for name in names)
    lines = [
        f"  {row['model']}: {mean_and_deviation(row['mean'], row['deviation'])} (guessing {row['chance']:.3f})"
        for row in rows
    ]
    return "\n".join([f"{title}; in some or all rows {findings}." if findings else title, *lines])


def comparison_warnings(rows: list[dict[str, Any]], each: dict[str, Any]) -> list[str]:
    """Each warning once, with the rows that it concerns."""
    models: dict[str, list[str]] = {}
    for row in rows:
        for warning in each[row["variant"]]["warnings"]:
            models.setdefault(warning, []).append(row["model"])
    return [f"{'Every row' if len(own) == len(rows) else '; '.join(own)}: {text}" for text, own in models.items()]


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
    blocks: list[Block] = [Text(warning, "warning") for warning in comparison_warnings(rows, each)]
    blocks += [Text(text), Table(["Model", "This run", "Guessing", "The paper's (HCP)"], cells)]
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

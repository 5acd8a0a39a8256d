"""Reports over several experiments: subjects decoded separately, and the variants of a table."""

import numpy as np

from monai_fmri import __version__
from monai_fmri.cohorts.ledger import Ledger
from monai_fmri.evaluation.associations import ALARM_LEVEL
from monai_fmri.evaluation.cases import Cases
from monai_fmri.files import Json
from monai_fmri.report import charts
from monai_fmri.report.data_sections import ledger_blocks
from monai_fmri.report.page import Block, Section, Table, Text
from monai_fmri.report.results import scores_chart
from monai_fmri.targets.classes import CONFOUNDERS, accuracy_warnings, beside_guessing
from monai_fmri.targets.results import Evaluation
from monai_fmri.words import counted


def mean_and_deviation(mean: float | None, deviation: float | None) -> str:
    return "" if mean is None else f"{mean:.3f}" if deviation is None else f"{mean:.3f} ± {deviation:.3f}"


def within_subject_headline(group: Evaluation) -> str:
    tested = f"over {counted(group.n_groups, 'subject')}, p = {group.facts['p_value']:.3g}"
    return f"Mean accuracy {beside_guessing(group, tested)}"


def within_subject_warnings(group: Evaluation, each: dict[str, Evaluation]) -> list[str]:
    """The group's own, then whatever was said of only some subjects."""
    warnings = accuracy_warnings(group)
    for name, (finding, _) in CONFOUNDERS.items():
        subjects = [subject for subject, one in each.items() if name in one.confounding.found]
        if subjects and name not in group.confounding.found:
            warnings.append(
                f"In {len(subjects)} of {len(each)} subjects ({', '.join(subjects)}) {finding}. False alarms alone "
                f"would give {ALARM_LEVEL * len(each):.2g}."
            )
    others = (text for one in each.values() for text in one.facts["warnings"] if text not in accuracy_warnings(one))
    return [*warnings, *dict.fromkeys(others)]


def within_subject_sections(
    group: Evaluation, each: dict[str, Evaluation], ledger: Ledger, warnings: list[str]
) -> list[Section]:
    rows = [
        [
            subject,
            f"{one.scores['accuracy']}",
            one.n_test,
            f"{one.facts['p_value']:.3g}" if "p_value" in one.facts else "",
        ]
        for subject, one in each.items()
    ]
    method = (
        "Each subject was decoded across their own runs, and has a report and a model in subjects/. The p value is a "
        "one-sided Wilcoxon test of balanced accuracy against chance: it shows an effect in some subjects, not in most."
    )
    result: list[Block] = [
        Text(within_subject_headline(group), "lead"),
        *(Text(warning, "warning") for warning in (*within_subject_warnings(group, each), *warnings)),
        Text(method),
        scores_chart(group, "accuracy", "Means, with 95% intervals over subjects."),
    ]
    subjects = Table(["Subject", "Accuracy (95% interval over runs)", "Cases", "Permutation p"], rows)
    return [Section("Result", result), Section("Subjects", [subjects, *ledger_blocks(ledger)])]


def within_subject_methods(cases: Cases, first: Evaluation) -> Section:
    """From the first subject's cases and result."""
    store = cases.features.store
    sentences = [
        "Each subject was decoded separately, by cross-validation that kept each run whole, with every fitted step "
        "inside the split.",
        store.strategy.describe(store.layout.grid.point),
        f"Analyses were confined to {store.mask_name}." if store.mask_name else "",
        f"The model was {first.facts['model']}.",
        "The group's 95% interval is the t interval of the subjects' accuracies, and no narrower than their own allow.",
        f"Analyses used monai_fmri {__version__}.",
    ]
    return Section("Methods", [Text(" ".join(filter(None, sentences)))])


def comparison_summary(title: str, rows: list[Json], each: dict[str, Json]) -> str:
    names = dict.fromkeys(name for one in each.values() for name in one["confounded_by"])
    findings = " and ".join(CONFOUNDERS[name][0] for name in names)
    lines = [
        f"  {row['model']}: {mean_and_deviation(row['mean'], row['deviation'])} (guessing {row['chance']:.3f})"
        for row in rows
    ]
    return "\n".join([f"{title}; in some or all rows {findings}." if findings else title, *lines])


def comparison_warnings(rows: list[Json], each: dict[str, Json]) -> list[str]:
    """Each warning once, with the rows that it concerns."""
    models: dict[str, list[str]] = {}
    for row in rows:
        for warning in each[row["variant"]]["warnings"]:
            models.setdefault(warning, []).append(row["model"])
    return [f"{'Every row' if len(own) == len(rows) else '; '.join(own)}: {text}" for text, own in models.items()]


def comparison_sections(rows: list[Json], variants: Json, each: dict[str, Json]) -> list[Section]:
    cells = [
        [row["model"], mean_and_deviation(row["mean"], row["deviation"]), f"{row['chance']:.3f}"]
        + [mean_and_deviation(row["paper_mean"], row["paper_deviation"])]
        for row in rows
    ]
    text = (
        f"Test accuracy, as mean ± deviation over {counted(rows[0]['splits'], 'split')} of subjects. The last column "
        f"is quoted "
        "from Nguyen et al., who split HCP by instance; it is not a result of this run. Each row has its own report "
        "in variants/."
    )
    blocks: list[Block] = [Text(warning, "warning") for warning in comparison_warnings(rows, each)]
    blocks += [Text(text), Table(["Model", "This run", "Guessing", "The paper's (HCP)"], cells)]
    figures: dict[str, dict[str, charts.Series]] = {}
    for name, variant in variants.items():
        if "figure" in variant:
            histories = [list(stages.values())[-1] for stages in each[name]["learning_curves"].values()]
            curve = np.mean(
                [[row["val_accuracy"] for row in own[: min(map(len, histories))]] for own in histories], axis=0
            )
            figures.setdefault(variant["figure"], {})[variant["title"]] = (np.arange(1, len(curve) + 1), curve)
    pictures = [charts.lines(series, "Epoch", "Validation accuracy", title, 7.0) for title, series in figures.items()]
    return [Section("Table", blocks), Section("Figure 3: fine-tuning against training from scratch", list(pictures))]

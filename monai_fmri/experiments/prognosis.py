"""Train and cross-validate a prognosis model, with its controls and permutation tests."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import special

from monai_fmri.cohorts.groups import Groups
from monai_fmri.cohorts.participants import canonical
from monai_fmri.cohorts.records import Cohort
from monai_fmri.cohorts.samples import Samples
from monai_fmri.cohorts.splits import Split, make_splits, site_splits
from monai_fmri.cohorts.tables import write_table
from monai_fmri.cohorts.trials import MOTION_REASON, Outcomes
from monai_fmri.engines.linear_prognosis import LinearPrognosis
from monai_fmri.engines.subject_responses import SubjectResponses
from monai_fmri.errors import InputError
from monai_fmri.evaluation.permutations import linear_aucs, permutation_result, permuted_labels
from monai_fmri.evaluation.predictions import HEADLINE, Predictions
from monai_fmri.evaluation.prognosis_metrics import area_under_curve, prognosis_metrics
from monai_fmri.experiments import outputs
from monai_fmri.experiments.fits import Result, run_fits, with_data, with_training_mean
from monai_fmri.experiments.prognosis_fit import fit_prognosis
from monai_fmri.experiments.provenance import Provenance
from monai_fmri.experiments.settings import checked, choice
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.explain.outcome_patterns import outcome_patterns
from monai_fmri.explain.regions import MapWriter
from monai_fmri.files import write_bytes
from monai_fmri.report import brains, data_sections
from monai_fmri.report import prognosis as sections
from monai_fmri.report.decoding import fitting_section
from monai_fmri.report.methods import Design, methods_section, permutation_method
from monai_fmri.report.page import Section, Table, write_report
from monai_fmri.report.trial_tables import paper_tables_section
from monai_fmri.written import own

VALIDATION_SHARE = 0.2
FEWEST_PER_OUTCOME = 2
# A permutation test's result, and the AUC of each set of outcomes.
Test = tuple[dict[str, Any], np.ndarray]

SITE_COLUMNS = ("site", "site_id", "site_id_l", "site_name", "centre", "center")


def with_outcomes(trials: Samples, outcomes: Outcomes) -> Samples:
    reasons = {subject: reason for _, reason, subject in outcomes.left_out}
    return trials.without(lambda trial: reasons.get(trial.subject))


def read_sites(samples: Samples, site: str | None) -> dict[str, str]:
    """Each subject's site: from the column `site` names, or else from one of the usual names, if there is one."""
    column = site or next(filter(None, map(samples.cohort.participants.find, SITE_COLUMNS)), None)
    if column is None:
        return {trial.subject: "" for trial in samples.items}
    values = samples.cohort.participants.column(column)
    spelling = {canonical(value): value for value in values.values() if value is not None}
    # Subjects whose site is not given make one more.
    return {one.subject: spelling.get(canonical(values.get(one.subject) or ""), "n/a") for one in samples.items}


def site_numbers(site_of: dict[str, str], is_needed: bool) -> dict[str, int]:
    names = sorted(set(site_of.values()))
    if is_needed and len(names) < 2:
        raise InputError("`site_adversarial` and `site_mmd` need at least two sites. Set `site` to their column.")
    return {subject: names.index(name) for subject, name in site_of.items()}


def plan_splits(
    samples: Samples,
    groups: Groups,
    outcomes: Outcomes,
    site_of: dict[str, str] | None,
    folds: int | None,
    repeats: int,
    seed: int,
) -> list[Split]:
    """Stratified folds or, given `site_of`, one fold for each site."""
    if groups.kind == "run":
        raise InputError("too few subjects: prognosis needs many, each with one outcome.")
    strata, sizes = groups.strata(samples.items, outcomes.of), Counter(outcomes.of.values())
    counted = " and ".join(f"{sizes[label]} with {name!r}" for label, name in enumerate(outcomes.classes))
    if site_of is not None:
        sites = {(groups.of_run[index], site_of[run.subject]) for index, run in groups.runs.items()}
        if len(sites) > len(dict(sites)):
            raise InputError(f"a {groups.kind} spans several sites, so leaving one site out would split it.")
        splits = site_splits(strata, dict(sites), repeats, seed, VALIDATION_SHARE)
    elif not folds or min(sizes.values()) < folds:
        raise InputError(f"too few subjects for {folds} folds: {counted}, and each fold needs both. Lower `folds`.")
    else:
        splits = make_splits(
            strata, kind=groups.kind, folds=folds, repeats=repeats, seed=seed, validation_share=VALIDATION_SHARE
        )
    for split in splits:
        training = Counter(outcomes.of[subject] for subject in groups.members(split.train))
        if min(training[0], training[1]) < FEWEST_PER_OUTCOME:
            raise InputError(
                f"too few subjects: of {counted}, split {split.name} trains on {training[0]} and {training[1]}, and "
                f"needs {FEWEST_PER_OUTCOME} of each. Add subjects, or use more folds."
            )
    return splits


def held_out_subjects(outcomes: Outcomes, groups: Groups, tests: list[tuple[Split, dict[str, Any]]]) -> Predictions:
    tested = [(split, subject) for split, _ in tests for subject in groups.members(split.test)]
    group_of = groups.of_subject
    cases = [({"subject": subject}, outcomes.of[subject], group_of[subject], split) for split, subject in tested]
    return Predictions.of(outcomes.classes, cases, [models for _, models in tests])


def train(wiring: Wiring) -> Path:
    checked("paths", wiring["paths"], choice("both", "ensemble", "linear"))
    wiring = wiring.keeping("hardware", "region_atlas", "cohort", "outcomes", "samples", "site_of", "site_numbers")
    wiring = with_data(wiring.keeping("covariate_values")).keeping("controls")
    samples, store, groups, splits, atlas = (
        wiring[id] for id in ("samples", "store", "groups", "splits", "region_atlas")
    )
    covariates = {name: values.tolist() for name, values in wiring["covariate_values"].items()}
    facts = (wiring["outcomes"].of, wiring["outcomes"].classes, wiring["site_of"], covariates, groups.of_run, splits)
    data = (outputs.samples_digest(samples), store.identity, atlas and atlas.identity)
    with outputs.claimed(wiring, *data, *facts) as (wiring, folder):
        if not outputs.is_finished(folder):
            outputs.log_data(samples, store)
            wiring = wiring.keeping("responses")
            jobs = {split.name: {"split": split} for split in splits}
            for number, labels in enumerate(_label_sets(wiring, wiring["pipeline_permutations"])[1:], 1):
                outcome_of = dict(zip(wiring["subjects"], labels.tolist(), strict=True))
                for split in _first_repeat(wiring):
                    name = f"permutation-{number}_{split.name}"
                    jobs[name] = {"split": split, "fit_name": name, "outcome_of": outcome_of}
            run_fits(wiring, jobs, fit_prognosis, lambda results: _conclude(wiring, results))
    return outputs.announce(folder)


def _first_repeat(wiring: Wiring) -> list[Split]:
    return [split for split in wiring["splits"] if split.repeat == 0]


def _responses_in(wiring: Wiring, split: Split) -> SubjectResponses:
    if not wiring["store"].lacks_voxels:
        return wiring["responses"]
    return wiring["responses"].filled_from(with_training_mean(wiring, split)[0]["store"])


def _label_sets(wiring: Wiring, count: int) -> np.ndarray:
    groups, subjects = wiring["groups"], wiring["subjects"]
    fold_of = {subject: split.fold for split in _first_repeat(wiring) for subject in groups.members(split.test)}
    group_of = groups.of_subject
    strata = [(fold_of[subject], wiring["site_of"][subject]) for subject in subjects]
    labels = np.array([wiring["outcomes"].of[subject] for subject in subjects])
    return permuted_labels(labels, strata, [group_of[subject] for subject in subjects], count, wiring["seed"])


def _permutation_tests(wiring: Wiring, results: dict[str, Result]) -> list[Test]:
    groups, responses, splits, tests = wiring["groups"], wiring["responses"], _first_repeat(wiring), {}
    tested = [responses.rows(groups.members(split.test)) for split in splits]
    if count := wiring["pipeline_permutations"]:
        chances = np.zeros((count + 1, len(responses.subjects)))
        for number, row in enumerate(chances):
            for split, rows in zip(splits, tested, strict=True):
                row[rows] = results[f"permutation-{number}_" * bool(number) + split.name]["probabilities"][HEADLINE][
                    :, 1
                ]
        tests["whole"] = area_under_curve(_label_sets(wiring, count), chances)
    if count := wiring["permutations"]:
        known = [responses.rows(groups.members(split.train + split.validation)) for split in splits]
        each = (_responses_in(wiring, split) for split in splits)
        models = (LinearPrognosis(*parts) for parts in zip(each, known, tested, strict=True))
        tests["linear"] = linear_aucs(models, _label_sets(wiring, count))
    return [(permutation_result(model, aucs), aucs) for model, aucs in tests.items()]


def motion_table(samples: Samples, outcomes: Outcomes) -> Table:
    dropped = samples.left_out.by_reason().get(("event", MOTION_REASON), Counter())
    kept, rows = Counter(trial.subject for trial in samples.items), []
    for label, name in enumerate(outcomes.classes):
        subjects = [subject for subject, outcome in outcomes.of.items() if outcome == label]
        rows.append([name, len(subjects), sum(kept[one] for one in subjects), sum(dropped[one] for one in subjects)])
    return Table(["Outcome", "Subjects", "Trials used", "Dropped for motion"], rows)


def _maps_section(wiring: Wiring, predictions: Predictions, backdrop: brains.Backdrop) -> Section:
    responses, samples, layout = _responses_in(wiring, wiring["splits"][-1]), wiring["samples"], wiring["store"].layout
    logits = special.logit(predictions.probabilities[HEADLINE][:, 1].clip(1e-6, 1 - 1e-6))
    rows = responses.rows([case["subject"] for case in predictions.cases])
    patterns = layout.unpack(
        torch.from_numpy(outcome_patterns(responses, np.bincount(rows, logits) / np.bincount(rows)))
    )
    maps = MapWriter(wiring["output_dir"], layout, wiring["region_atlas"], samples.cohort.simulated)
    for name, pattern in zip(samples.classes, patterns.numpy(), strict=True):
        maps.add("pattern", name, pattern[None])
    return Section(
        "Where the prediction comes from",
        brains.map_blocks(backdrop, maps.maps, sections.MAPS, maps.peaks(signed=True), True),
    )


def tested_metrics(
    wiring: Wiring, predictions: Predictions, tests: list[Test], paths: str, simulated: bool
) -> dict[str, Any]:
    """The scores with their permutation tests and controls, alike for training and evaluation."""
    metrics = prognosis_metrics(predictions, simulated) | {"permutation_tests": [test for test, _ in tests]}
    metrics |= wiring["controls"].confounders(wiring["outcomes"].of, wiring["groups"]) | {"paths": paths}
    return metrics | ({"p_value": tests[0][0]["p_value"], "p_value_of": tests[0][0]["model"]} if tests else {})


def _conclude(wiring: Wiring, results: dict[str, Result]) -> None:
    folder, samples, store, groups, splits, outcomes, target = (
        wiring[id] for id in ("output_dir", "samples", "store", "groups", "splits", "outcomes", "outcome_column")
    )
    cohort: Cohort = samples.cohort
    tested = [(split, results[split.name]) for split in splits if split.test]
    predictions = held_out_subjects(outcomes, groups, [(split, result["probabilities"]) for split, result in tested])
    tests = _permutation_tests(wiring, results)
    metrics = tested_metrics(wiring, predictions, tests, wiring["paths"], cohort.simulated)
    write_bytes(own(folder, "model.pt"), (folder / "fits" / "everyone" / "model.pt").read_bytes())
    write_table(own(folder, "predictions.tsv"), predictions.rows(), cohort.simulated)
    Provenance.of(cohort, store, groups, splits).write(folder, cohort.simulated)
    backdrop = brains.Backdrop(store)
    data = data_sections.data_section(samples, store, backdrop, "trial")
    data.blocks.append(motion_table(samples, outcomes))
    design = Design(
        paths=wiring["paths"],
        folds=None if wiring["leave_site_out"] else wiring["folds"],
        repeats=wiring["repeats"],
        seed=wiring["seed"],
        group=groups.kind,
        n_sites=len(set(wiring["site_of"].values()) - {""}),
        n_stopping=len(groups.members(splits[-1].validation)),
        shares=[results[split.name]["choices"].get("Ensemble's share", 0.0) for split in splits],
    )
    warnings = sections.control_warnings(metrics) + groups.warnings
    tables = [result["tables"] for _, result in tested if "tables" in result]
    report = [
        sections.result_section(metrics, predictions, target, warnings),
        sections.permutation_section(tests, permutation_method(design.n_sites, refitted=True)),
        sections.controls_section(metrics),
        _maps_section(wiring, predictions, backdrop),
        paper_tables_section(folder, tables, predictions, samples),
        methods_section(metrics, samples, store, target, design),
        fitting_section({split.name: results[split.name] for split in splits}),
        data,
        data_sections.splits_section(splits, groups.kind, design.paths != "linear"),
    ]
    write_report(folder, f"Predicting {target} from task fMRI", cohort.simulated, report)
    outputs.finish(folder, metrics, sections.summary(metrics, target), warnings, samples)

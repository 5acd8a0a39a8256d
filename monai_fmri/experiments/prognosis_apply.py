"""Evaluate a trained prognosis model on new subjects, or predict their outcome."""

from pathlib import Path

import numpy as np
from scipy import special

from monai_fmri.cohorts.events import as_texts
from monai_fmri.cohorts.records import Cohort
from monai_fmri.cohorts.samples import Samples, by_subject, labels_of
from monai_fmri.cohorts.splits import Split
from monai_fmri.cohorts.tables import write_table
from monai_fmri.cohorts.trials import cut_trials, read_outcomes
from monai_fmri.data import team
from monai_fmri.engines.subject_inputs import embedded_bags, ensemble_logits, linear_logits, outcome_probabilities
from monai_fmri.errors import InputError
from monai_fmri.evaluation.event_controls import majority
from monai_fmri.evaluation.permutations import permutation_result, permuted_labels
from monai_fmri.evaluation.predictions import prediction_row
from monai_fmri.evaluation.prognosis_metrics import area_under_curve
from monai_fmri.evaluation.subject_controls import SubjectControls, covariate_features
from monai_fmri.experiments import outputs
from monai_fmri.experiments.applying import claimed_for_model, groups_of, unseen_samples, with_new_data
from monai_fmri.experiments.models import TrainedModel
from monai_fmri.experiments.prognosis import held_out_subjects, motion_table, read_sites, tested_metrics, with_outcomes
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.report import brains, data_sections
from monai_fmri.report import prognosis as sections
from monai_fmri.report.methods import permutation_method
from monai_fmri.report.page import Block, Section, Table, Text, write_report
from monai_fmri.written import own


def cut_for_model(cohort: Cohort, model: TrainedModel) -> Samples:
    trials = cut_trials(cohort, keep_absent_types=True, confounds=model.strategy.confounds, **model.recipe["timing"])
    if cohort.runs and not trials.items:
        raise InputError(f"{cohort.root}: no usable trial. Left out: {'; '.join(trials.left_out.lines())}.")
    return trials


def _probabilities(wiring: Wiring) -> dict[str, np.ndarray]:
    """For the subjects in sorted order, in the lead process."""
    network, trials, ensemble = wiring["model"].network, wiring["samples"], None
    subjects = sorted(by_subject(trials.items))
    if network.paths != "linear":
        ensemble = ensemble_logits(
            network, embedded_bags(network.trial_networks, wiring["evaluator"], trials.items), subjects
        )
    if not team.is_lead():
        return {}
    linear = linear_logits(network, trials, wiring["store"], subjects)
    return {name: values.numpy() for name, values in outcome_probabilities(network, linear, ensemble).items()}


def infer(wiring: Wiring) -> Path:
    with claimed_for_model(with_new_data(wiring)) as (wiring, folder):
        if not outputs.is_finished(folder) and (probabilities := _probabilities(wiring)):
            _report_predictions(wiring, folder, probabilities["model"])
    return outputs.announce(folder)


def _report_predictions(wiring: Wiring, folder: Path, probabilities: np.ndarray) -> None:
    model, trials, store = wiring["model"], wiring["samples"], wiring["store"]
    simulated, of_subject = trials.cohort.simulated or model.recipe["simulated"], by_subject(trials.items)
    predicted = list(zip(sorted(of_subject), probabilities, strict=True))
    records = (prediction_row({"subject": one}, model.classes, row) for one, row in predicted)
    write_table(own(folder, "predictions.tsv"), records, simulated)
    summary = f"Predicted {model.recipe['target']} for {len(predicted)} subject(s); see predictions.tsv."
    rows = [
        [subject, f"{row[1]:.2f}", *np.bincount(labels_of(of_subject[subject]), minlength=len(trials.classes))]
        for subject, row in predicted
    ]
    caveat = (
        f"Probabilities are calibrated to the training cohort, in which {model.recipe['class_counts'][1]} of "
        f"{sum(model.recipe['class_counts'])} had this outcome. The training report says how far to trust them."
    )
    columns = ["Subject", f"Probability of {model.classes[1]}", *(f"{name} trials" for name in trials.classes)]
    blocks: list[Block] = [
        Text(summary, "lead"),
        Text(sections.RESEARCH_USE, "warning"),
        Text(caveat),
        Table(columns, rows),
    ]
    report = [Section("Result", blocks), data_sections.data_section(trials, store, brains.Backdrop(store), "trial")]
    write_report(folder, f"Predictions of {model.recipe['target']}", simulated, report)
    outputs.finish(folder, {"n_predicted": len(predicted), "simulated": simulated}, summary, samples=trials)


def evaluate(wiring: Wiring) -> Path:
    wiring = with_new_data(wiring)
    model, store, (trials, warnings) = wiring["model"], wiring["store"], unseen_samples(wiring)
    target, participants = wiring["target"] or model.recipe["target"], trials.cohort.participants
    outcomes = read_outcomes(trials, target, wiring["positive"], like=model.classes)
    trials, subjects = with_outcomes(trials, outcomes), sorted(outcomes.of)
    # The training run's columns serve where this cohort has them too.
    site, covariates = (
        [name for name in as_texts(model.recipe.get(key)) if participants.find(name)] for key in ("site", "covariates")
    )
    if lacking := set(as_texts(model.recipe.get("covariates"))) - {*covariates, *as_texts(wiring.get("covariates"))}:
        trials.notes.append(
            f"The training run's covariates {', '.join(sorted(lacking))} are not in this cohort's table."
        )
    site_of = read_sites(trials, wiring.get("site") or next(iter(site), None))
    values = covariate_features(participants, wiring.get("covariates") or covariates, subjects, target)
    groups, controls = (
        groups_of(wiring, trials, wiring["group"]),
        SubjectControls(trials, store, subjects, site_of, values),
    )
    wiring = wiring.derive(samples=trials, outcomes=outcomes, groups=groups, controls=controls)
    facts = (
        outcomes.of,
        outcomes.classes,
        groups.of_run,
        site_of,
        {name: one.tolist() for name, one in values.items()},
    )
    with claimed_for_model(wiring, *facts) as (wiring, folder):
        if not outputs.is_finished(folder) and (probabilities := _probabilities(wiring)):
            _report_scores(wiring, probabilities, site_of, target, warnings)
    return outputs.announce(folder)


def _report_scores(
    wiring: Wiring, probabilities: dict[str, np.ndarray], site_of: dict[str, str], target: str, warnings: list[str]
) -> None:
    folder, model, trials, store, outcomes, groups = (
        wiring[id] for id in ("output_dir", "model", "samples", "store", "outcomes", "groups")
    )
    subjects, chances, group_of = sorted(outcomes.of), probabilities["model"][:, 1], groups.of_subject
    probabilities |= wiring["controls"].cross_validated(
        outcomes.of, groups, special.logit(chances.clip(1e-6, 1 - 1e-6))
    )
    probabilities["majority"] = majority(model.recipe["class_counts"], len(subjects))
    predictions = held_out_subjects(outcomes, groups, [(Split(0, 0, [], [], groups.names), probabilities)])
    tests = []
    if count := wiring.get("permutations", 0):
        sites, units = ([of[subject] for subject in subjects] for of in (site_of, group_of))
        aucs = area_under_curve(permuted_labels(predictions.labels, sites, units, count, seed=0), chances)
        tests.append((permutation_result("trained", aucs), aucs))
    simulated = trials.cohort.simulated or model.recipe["simulated"]
    metrics = tested_metrics(wiring, predictions, tests, model.network.paths, simulated)
    warnings = warnings + sections.control_warnings(metrics) + groups.warnings
    write_table(own(folder, "predictions.tsv"), predictions.rows(), simulated)
    data = data_sections.data_section(trials, store, brains.Backdrop(store), "trial")
    data.blocks.append(motion_table(trials, outcomes))
    report = [
        sections.result_section(metrics, predictions, target, warnings),
        sections.permutation_section(tests, permutation_method(len(set(site_of.values())), refitted=False)),
        sections.controls_section(metrics),
        data,
    ]
    write_report(folder, f"Evaluation of a trained model of {target}", simulated, report)
    outputs.finish(folder, metrics, sections.summary(metrics, target), warnings, trials)

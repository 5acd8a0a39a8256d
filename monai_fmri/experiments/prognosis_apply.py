"""Evaluate a trained prognosis model on new subjects, or predict their outcome."""

from pathlib import Path

import numpy as np

from monai_fmri.cohorts.records import Cohort
from monai_fmri.cohorts.samples import Samples, by_subject
from monai_fmri.cohorts.splits import Groups, Split
from monai_fmri.cohorts.tables import write_table
from monai_fmri.cohorts.trials import cut_trials, read_outcomes
from monai_fmri.data import team
from monai_fmri.engines.subject_inputs import embedded_bags, ensemble_logits, linear_logits, outcome_probabilities
from monai_fmri.errors import InputError
from monai_fmri.evaluation.event_controls import majority
from monai_fmri.evaluation.predictions import prediction_row
from monai_fmri.evaluation.prognosis_metrics import prognosis_metrics
from monai_fmri.experiments import outputs
from monai_fmri.experiments.applying import claim_for_model, unseen_samples, with_new_data
from monai_fmri.experiments.models import TrainedModel
from monai_fmri.experiments.prognosis import held_out_subjects, motion_table, with_outcomes
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.report import brains, data_sections
from monai_fmri.report import prognosis as sections
from monai_fmri.report.page import Block, Section, Table, Text, write_report


def cut_for_model(cohort: Cohort, model: TrainedModel) -> Samples:
    trials = cut_trials(cohort, keep_absent_types=True, **model.recipe["timing"])
    for subject in sorted(set(cohort.subjects) - set(by_subject(trials.items))):
        trials.left_out.add("subject", "no usable trial", subject)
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
    wiring, folder = claim_for_model(with_new_data(wiring))
    if not outputs.is_finished(folder) and (probabilities := _probabilities(wiring).get("model")) is not None:
        model, trials, store = wiring["model"], wiring["samples"], wiring["store"]
        simulated, of_subject = trials.cohort.simulated or model.recipe["simulated"], by_subject(trials.items)
        predicted = list(zip(sorted(of_subject), probabilities, strict=True))
        write_table(
            folder / "predictions.tsv",
            (prediction_row({"subject": one}, model.classes, row) for one, row in predicted),
            simulated,
        )
        summary = f"Predicted {model.recipe['target']} for {len(predicted)} subject(s); see predictions.tsv."
        rows = [
            [
                subject,
                f"{row[1]:.2f}",
                *np.bincount([trial.label for trial in of_subject[subject]], minlength=len(trials.classes)),
            ]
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
        outputs.finish(folder, {"n_predicted": len(predicted), "simulated": simulated}, summary)
    return outputs.announce(folder)


def evaluate(wiring: Wiring) -> Path:
    wiring = with_new_data(wiring)
    model, store, (trials, warnings) = wiring["model"], wiring["store"], unseen_samples(wiring)
    target = wiring["target"] or model.recipe["target"]
    outcomes = read_outcomes(trials, target, wiring["positive"], like=model.classes)
    trials = with_outcomes(trials, outcomes)
    groups = Groups(trials, wiring["group"])
    wiring, folder = claim_for_model(wiring.derive(samples=trials), outcomes.of)
    if not outputs.is_finished(folder) and (probabilities := _probabilities(wiring)):
        probabilities["majority"] = majority(model.recipe["class_counts"], len(outcomes.of))
        predictions = held_out_subjects(outcomes, groups, [(Split(0, 0, [], [], groups.names), probabilities)])
        simulated = trials.cohort.simulated or model.recipe["simulated"]
        metrics = prognosis_metrics(predictions, simulated)
        write_table(folder / "predictions.tsv", predictions.rows(), simulated)
        data = data_sections.data_section(trials, store, brains.Backdrop(store), "trial", outcomes.left_out)
        data.blocks.append(motion_table(trials, outcomes))
        report = [
            sections.result_section(metrics, predictions, target, warnings),
            sections.controls_section(metrics),
            data,
        ]
        write_report(folder, f"Evaluation of a trained model of {target}", simulated, report)
        outputs.finish(folder, metrics, sections.verdict(metrics, target), warnings)
    return outputs.announce(folder)

"""Evaluate a trained decoder on new subjects, or predict new scans with it."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from monai_fmri.cohorts.groups import Groups
from monai_fmri.cohorts.ledger import Ledger
from monai_fmri.cohorts.records import Cohort
from monai_fmri.cohorts.samples import Samples, by_run
from monai_fmri.cohorts.splits import Split, deal
from monai_fmri.cohorts.tables import write_table
from monai_fmri.cohorts.windows import cut_windows, sliding_windows
from monai_fmri.data import team
from monai_fmri.engines.evidence import Evidence
from monai_fmri.engines.stages import SCRATCH
from monai_fmri.errors import InputError
from monai_fmri.evaluation.event_controls import EventControls, majority
from monai_fmri.evaluation.predictions import decoding_metrics, prediction_row
from monai_fmri.experiments import outputs
from monai_fmri.experiments.applying import claimed_for_model, groups_of, unseen_samples, with_new_data
from monai_fmri.experiments.decoding import event_case, held_out_events
from monai_fmri.experiments.decoding_fit import path_probabilities
from monai_fmri.experiments.models import TrainedModel
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.report import brains, charts, data_sections
from monai_fmri.report import decoding as sections
from monai_fmri.report.page import Block, Section, Table, Text, write_report
from monai_fmri.written import own

MOST_PLOTTED = 12
CONTROL_FOLDS = 5


def cut_for_model(cohort: Cohort, model: TrainedModel, sliding: bool | str = False) -> Samples:
    """Windows as the model was trained on: for each event or, if `sliding` or there are none, from every frame."""
    lacking = [index for index, run in enumerate(cohort.runs) if not any(event.wanted for event in run.events)]
    timing = model.recipe["timing"]
    if sliding is True or (sliding == "auto" and len(lacking) == len(cohort.runs)):
        samples = sliding_windows(cohort, classes=model.classes, n_frames=model.recipe["n_frames"], timing=timing)
    else:
        samples = cut_windows(cohort, classes=model.classes, confounds=model.strategy.confounds, **timing)
        samples.reasons |= dict.fromkeys(lacking, "no events (`--sliding true` predicts it)")
    if cohort.runs and not samples.items:
        raise InputError(
            f"{cohort.root}: no window to predict. Left out: {'; '.join(Ledger.of(cohort, samples).left_out.lines())}."
        )
    return samples


def _probabilities(wiring: Wiring) -> dict[str, np.ndarray]:
    model, samples = wiring["model"], wiring["samples"]
    network, attention, voxel = model.network, None, None
    if network.attention is not None:
        attention = wiring["evaluator"].predict()
    if network.voxel is not None and team.is_lead():
        estimates = model.recipe["estimates"] and not samples.timing.get("sliding")
        voxel = Evidence(samples, wiring["store"], estimates).logits(network.voxel, samples.items)
    team.gather(None)
    if not team.is_lead():
        return {}
    shutil.rmtree(wiring["output_dir"] / SCRATCH, ignore_errors=True)
    return {name: values.numpy() for name, values in path_probabilities(network, attention, voxel).items()}


def infer(wiring: Wiring) -> Path:
    with claimed_for_model(with_new_data(wiring)) as (wiring, folder):
        if not outputs.is_finished(folder) and (probabilities := _probabilities(wiring)):
            _report_predictions(wiring, folder, probabilities["model"])
    return outputs.announce(folder)


def _report_predictions(wiring: Wiring, folder: Path, probabilities: np.ndarray) -> None:
    model, samples, store = wiring["model"], wiring["samples"], wiring["store"]
    simulated, is_sliding = samples.cohort.simulated or model.recipe["simulated"], samples.timing.get("sliding")
    is_labelled = any(sample.event.label for sample in samples.items)
    cases = [event_case(samples, one) | ({"label": one.event.label} if is_labelled else {}) for one in samples.items]
    rows = (prediction_row(case, model.classes, row) for case, row in zip(cases, probabilities, strict=True))
    write_table(own(folder, "predictions.tsv"), rows, simulated)
    unit = "window" if is_sliding else "event"
    summary = f"Predicted {len(cases)} {unit}s in {len(by_run(samples.items))} run(s); see predictions.tsv."
    counts = np.bincount(probabilities.argmax(axis=1), minlength=len(model.classes))
    blocks: list[Block] = [
        Text(summary, "lead"),
        Text("No accuracy is given here: evaluate.json measures it, leaving out the model's training subjects."),
        Table(["Class", "Times predicted"], list(zip(model.classes, counts, strict=True))),
    ]
    report = [
        Section("Result", blocks),
        Section("Over time", _over_time(samples, probabilities) if is_sliding else []),
        data_sections.data_section(samples, store, brains.Backdrop(store), unit),
    ]
    write_report(folder, "Predictions by BAnD", simulated, report)
    outputs.finish(folder, {"n_predicted": len(cases), "simulated": simulated}, summary, samples=samples)


def _over_time(samples: Samples, probabilities: np.ndarray) -> list[Block]:
    blocks: list[Block] = [
        Text("The model has no class for rest, so between events it must choose among those it knows.")
    ]
    for run, positions in list(by_run(samples.items).items())[:MOST_PLOTTED]:
        onsets = [samples.items[at].event.onset for at in positions]
        series: dict[str, Any] = {
            name: (onsets, probabilities[positions, label]) for label, name in enumerate(samples.classes)
        }
        blocks.append(charts.lines(series, "Onset (s)", "Probability", samples.cohort.runs[run].name, 9.5))
    return blocks


def evaluate(wiring: Wiring) -> Path:
    wiring = with_new_data(wiring)
    model, store, (samples, warnings) = wiring["model"], wiring["store"], unseen_samples(wiring)
    samples = samples.without(lambda sample: "not one of the model's classes" if sample.label < 0 else None)
    if not samples.items:
        raise InputError(
            f"{samples.cohort.root}: no event has one of the model's classes ({', '.join(model.classes)})."
        )
    groups = groups_of(wiring, samples, wiring["group"])
    with claimed_for_model(wiring.derive(samples=samples), groups.of_run) as (wiring, folder):
        if not outputs.is_finished(folder) and (probabilities := _probabilities(wiring)):
            controls = EventControls(samples)
            controls.add_coverage(store)
            probabilities |= _cross_validated(controls, groups, model)
            predictions = held_out_events(samples, groups, [(Split(0, 0, [], [], groups.names), probabilities)])
            simulated = samples.cohort.simulated or model.recipe["simulated"]
            metrics = decoding_metrics(predictions, simulated)
            metrics["confounded_by"] = controls.confounders(metrics)
            write_table(own(folder, "predictions.tsv"), predictions.rows(), simulated)
            warnings += sections.control_warnings(metrics) + groups.warnings
            report = [
                sections.result_section(metrics, predictions, groups.kind, warnings),
                data_sections.data_section(samples, store, brains.Backdrop(store), "event"),
            ]
            write_report(folder, "Evaluation of a trained BAnD", simulated, report)
            outputs.finish(folder, metrics, sections.headline(metrics, groups.kind), warnings, samples)
    return outputs.announce(folder)


def _cross_validated(controls: EventControls, groups: Groups, model: TrainedModel) -> dict[str, np.ndarray]:
    """The controls, fitted among the evaluated groups."""
    results, samples = dict[str, np.ndarray](), controls.samples
    of_sample = groups.of(samples.items)
    for names in deal(groups.strata(samples.items), min(CONTROL_FOLDS, len(groups.names)), np.random.default_rng(0)):
        if train := groups.select(samples.items, set(groups.names) - set(names)):
            for name, values in controls.probabilities(train, groups.select(samples.items, names), 0).items():
                results.setdefault(name, np.zeros((len(of_sample), len(model.classes))))[np.isin(of_sample, names)] = (
                    values
                )
    return results | {"majority": majority(model.recipe["class_counts"], len(of_sample))}

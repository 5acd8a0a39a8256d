"""The `evaluate` and `infer` jobs of every bundle."""

from dataclasses import replace
from pathlib import Path
from typing import cast

from monai_fmri import process_group
from monai_fmri.errors import InputError
from monai_fmri.estimators.outputs import as_reported
from monai_fmri.evaluation.cases import Cases
from monai_fmri.evaluation.cross_validation import validate
from monai_fmri.experiments import outputs
from monai_fmri.experiments.new_scans import NewScans
from monai_fmri.experiments.publishing import publish
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.features.base import Features
from monai_fmri.features.events import Events
from monai_fmri.report import brains
from monai_fmri.report.data_sections import data_section
from monai_fmri.report.new_scans import predicted_sections, predicted_summary
from monai_fmri.report.page import write_report
from monai_fmri.tables import write_table
from monai_fmri.targets.predictions import prediction_row
from monai_fmri.written import claim_file


def new_scans(wiring: Wiring) -> NewScans:
    if not wiring["cohort"].runs:
        raise InputError("no data given. Set `dataset_dir`, or `data_list`.")
    return wiring["scans"]


def evaluate(wiring: Wiring) -> Path:
    scans = new_scans(wiring)
    spec, cases = scans.model.spec, cast(Cases, wiring["cases"])
    outputs.log_data(cases.features.samples, cases.features.store)
    with outputs.claimed(wiring, scans.model.checksum, outputs.cases_digest(cases)) as folder:
        if outputs.is_finished(folder):
            return folder
        estimator = wiring.scope(output_dir=folder)["estimator"]
        result = validate(estimator, cases, scans.model.fixed_answer, wiring.get("permutations", 0))
        if process_group.is_lead():
            evaluation = replace(result.evaluation, simulated=result.evaluation.simulated or spec.simulated)
            data = data_section(
                cases.features,
                brains.backdrop_of(cases.features.store, cases.features.samples.cohort),
                cases.target.labels,
            )
            publish(folder, wiring["title"], cases, replace(result, evaluation=evaluation), scans.warnings, [data])
    return folder


def infer(wiring: Wiring) -> Path:
    model = new_scans(wiring).model
    spec, features = model.spec, cast(Features, wiring["features"])
    outputs.log_data(features.samples, features.store)
    with outputs.claimed(wiring, model.checksum, outputs.features_digest(features)) as folder:
        if outputs.is_finished(folder):
            return folder
        estimator = wiring.scope(output_dir=folder)["estimator"]
        probabilities = as_reported(estimator.predict(features), len(spec.classes))
        if process_group.is_lead():
            names, simulated = features.names(), features.samples.cohort.simulated or spec.simulated
            if isinstance(features, Events) and any(sample.event.label for sample in features.items):
                names = [{**name, "label": one.event.label} for name, one in zip(names, features.items, strict=True)]
            rows = (prediction_row(name, spec.classes, p) for name, p in zip(names, probabilities, strict=True))
            write_table(claim_file(folder, "predictions.tsv"), rows, simulated)
            summary = predicted_summary(features, spec.target)
            sections = predicted_sections(summary, features, probabilities, spec.classes, spec.class_counts)
            sections.append(data_section(features, brains.backdrop_of(features.store, features.samples.cohort)))
            write_report(folder, wiring["title"].replace("{target}", str(spec.target)), simulated, sections)
            outputs.finish(
                folder, {"n_predicted": len(features), "simulated": simulated}, summary, samples=features.samples
            )
    return folder

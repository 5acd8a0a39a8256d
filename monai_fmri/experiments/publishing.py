"""Write a score: its predictions, its report and its metrics, alike for training and evaluation."""

from collections.abc import Sequence
from pathlib import Path

from monai_fmri.estimators.base import HEADLINE
from monai_fmri.evaluation.cases import Cases
from monai_fmri.evaluation.cross_validation import CrossValidation
from monai_fmri.experiments import outputs
from monai_fmri.files import Json
from monai_fmri.report import results
from monai_fmri.report.page import Section, write_report
from monai_fmri.report.sites import sites_section
from monai_fmri.tables import write_table
from monai_fmri.targets.predictions import prediction_row
from monai_fmri.written import claim_file


def publish(
    folder: Path, title: str, cases: Cases, result: CrossValidation, warnings: list[str], sections: Sequence[Section]
) -> None:
    """`warnings` and `sections` are those particular to the command."""
    evaluation, predictions, names = result.evaluation, result.predictions, cases.features.names()

    def named(y: float) -> object:
        return cases.classes[int(y)] if cases.classes else y

    each = zip(predictions.rows, predictions.repeats, predictions.folds, predictions.labels, strict=True)
    known = ({**names[row], "repeat": repeat, "fold": fold, "label": named(y)} for row, repeat, fold, y in each)
    rows = (
        prediction_row(one, cases.classes, p) for one, p in zip(known, predictions.probabilities[HEADLINE], strict=True)
    )
    write_table(claim_file(folder, "predictions.tsv"), rows, evaluation.simulated)
    warnings = [*warnings, *cases.target.warnings(evaluation), *cases.groups.warnings]
    report = [
        results.result_section(cases.target, evaluation, predictions, warnings),
        results.baselines_section(evaluation),
        sites_section(folder, cases.target, predictions, evaluation.simulated),
        results.permutation_section(evaluation),
        *sections,
    ]
    write_report(
        folder,
        title.replace("{target}", str(cases.target.labels.column)).replace("{model}", results.model_name(result.fits)),
        evaluation.simulated,
        report,
    )
    curves: Json = (
        {"learning_curves": {name: fit.histories for name, fit in result.fits.items()}} if result.fits else {}
    )
    curves |= {"model": list(result.fits.values())[-1].description} if result.fits else {}
    outputs.finish(
        folder, evaluation.to_json() | curves, cases.target.summary(evaluation), warnings, cases.features.samples
    )

"""A methods paragraph assembled from what ran, following the TRIPOD+AI items that a run can know."""

from collections.abc import Sequence

from monai_fmri import __version__
from monai_fmri.cohorts.ledger import Ledger
from monai_fmri.cohorts.records import LeftOut
from monai_fmri.cohorts.splits import Split, final_split
from monai_fmri.estimators.base import NETWORK_ONLY
from monai_fmri.evaluation.cases import Cases
from monai_fmri.evaluation.cross_validation import CrossValidation
from monai_fmri.evaluation.splitter import Splitter
from monai_fmri.report.page import Section, Text
from monai_fmri.report.results import title_of
from monai_fmri.targets.results import Evaluation
from monai_fmri.targets.two_classes import TESTED_MODELS

PARTS_OF_THE_MODEL = ("linear", "ensemble", "voxel_path", "connectivity_path", "attention_path")
UNKNOWN = (
    "A run cannot know, and you must add: the source of the data, setting and dates; eligibility; treatments; how and "
    "when the outcome was assessed, and whether blind to the scans; acquisition and preprocessing; the reason for the "
    "sample size; results in demographic subgroups; ethics, funding, registration and patient involvement."
)


def permutation_method(cases: Cases, refitted: bool) -> str:
    strata = ["site"] if len(set(cases.target.labels.sites)) > 1 else []
    strata += ["fold of the first repeat"] if refitted else []
    among = f"subjects of the same {' and '.join(strata)}" if strata else "subjects"
    then = "every step that sees them was refitted" if refitted else "the model's predictions were scored against them"
    text = f"Outcomes were shuffled among {among}, and {then}."
    if cases.groups.kind != "subject":
        text += f" Subjects of one {cases.groups.kind} traded outcomes together, with another of the same size."
    return text


def _data(cases: Cases, evaluation: Evaluation) -> list[str]:
    features, n_sites = cases.features, len(set(cases.target.labels.sites))
    ledger, store = Ledger.of(features.samples.cohort, features.samples), features.store
    subjects = f"{ledger.used['subject']} {'simulated ' if evaluation.simulated else ''}subject(s)"
    subjects += f" from {n_sites} sites" if n_sites > 1 else ""
    excluded = LeftOut({key: count for key, count in ledger.left_out.items() if key[0] in ("subject", "run")}).lines()
    sentences = [
        f"We developed and internally validated a model to {cases.target.describe(evaluation)} from task fMRI in "
        f"{subjects}.",
        f"Excluded were {'; '.join(excluded)}." if excluded else "No subject or run was excluded.",
        f"Predictors were {store.layout}.",
        store.strategy.describe(store.layout.grid.point),
        features.describe(),
    ]
    if lacking := sum(scan.lacks_voxels for scan in store.scans):
        sentences.append(
            f"{store.layout.grid.points.capitalize()} missing from {lacking} run(s) were given the training "
            f"subjects' mean response."
        )
    return sentences


def _model(cases: Cases, splits: Sequence[Split], result: CrossValidation) -> list[str]:
    split = final_split(splits)
    final, members = result.fits[split.name], "runs" if cases.groups.kind == "run" else "subjects"
    sentences = [f"The model was {final.description}."]
    for name in (name for name in final.choices if name.endswith("share")):
        shares = [result.fits[one.name].choices[name] for one in splits if one.test]
        sentences.append(
            f"The {name.lower()}, chosen inside each fit, was above zero in {sum(map(bool, shares))} of {len(shares)} "
            f"tested fits, and {final.choices[name]:g} in the final model."
        )
    sentences.append("It outputs probabilities, and predicts the likeliest class; classes were not rebalanced.")
    if final.paths not in NETWORK_ONLY:
        fitted_to = f"the first split's training and validation {members}" if split.test else f"all {members}"
        sentences.append(f"The final {'linear ' if final.paths else ''}model was fitted to {fitted_to}.")
    if final.histories:
        trained, stopped = (len(cases.groups.members(part)) for part in (split.train, split.validation))
        sentences.append(f"The final networks were trained on {trained} {members} and stopped on the other {stopped}.")
    return sentences


def _evaluation(cases: Cases, splitter: Splitter, evaluation: Evaluation) -> list[str]:
    controls = [title_of(name).lower() for name in evaluation.baselines if name not in PARTS_OF_THE_MODEL]
    widened = ", widened for the dependence between folds by Nadeau and Bengio's correction"
    sentences = [
        f"Performance was estimated by {splitter.describe()} that kept each {evaluation.group} whole, run "
        f"{splitter.repeats} time(s) from seed {splitter.seed}, with every fitted step inside the split.",
        f"The 95% intervals count each {evaluation.group} as one unit ({cases.target.interval_method})"
        f"{widened if splitter.folds or splitter.leave_site_out else ''}.",
        f"Comparators on the same splits were: {', '.join(controls)}.",
    ]
    for test in evaluation.tests:
        sentences.append(
            f"{TESTED_MODELS[test.model].capitalize()} was tested with {len(test.scores) - 1} permutations."
        )
    return sentences + ([permutation_method(cases, refitted=True)] if evaluation.tests else [])


def methods_section(
    cases: Cases, splitter: Splitter, splits: Sequence[Split], result: CrossValidation, transfer: str = ""
) -> Section:
    sentences = [
        *_data(cases, result.evaluation),
        *_model(cases, splits, result),
        transfer,
        *_evaluation(cases, splitter, result.evaluation),
        f"There was no external validation. Analyses used monai_fmri {__version__}.",
    ]
    text = Text(" ".join(filter(None, sentences)))
    return Section("Methods", [text, Text(UNKNOWN)] if cases.target.labels.column else [text])

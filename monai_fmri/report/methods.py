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
from monai_fmri.report.results import PARTS_OF_THE_MODEL, permutation_methods, title_of
from monai_fmri.targets.results import Evaluation
from monai_fmri.words import counted

UNKNOWN = (
    "A run cannot know, and you must add: the source of the data, setting and dates; eligibility; treatments; how and "
    "when the outcome was assessed, and whether blind to the scans; acquisition and preprocessing; the reason for the "
    "sample size; results in demographic subgroups; ethics, funding, registration and patient involvement."
)


def _data(cases: Cases, evaluation: Evaluation) -> list[str]:
    features, n_sites, cohort = cases.features, len(set(cases.target.labels.sites)), cases.features.samples.cohort
    ledger, store = Ledger.of(cohort, features.samples), features.store
    subjects = counted(ledger.used["subject"], "simulated subject" if evaluation.simulated else "subject")
    subjects += f" from {n_sites} sites" if n_sites > 1 else ""
    excluded = LeftOut({key: count for key, count in ledger.left_out.items() if key[0] in ("subject", "run")}).lines()
    scans = "task fMRI" if any(sample.event.count for sample in features.items) else "fMRI without modelled events"
    sentences = [
        f"We developed and internally validated a model to {cases.target.describe(evaluation)} from "
        f"{'ready-made maps' if cohort.holds_maps else scans} in {subjects}.",
        f"Excluded were {'; '.join(excluded)}." if excluded else "No subject or run was excluded.",
        f"We analysed {store.layout}{store.mask_name and f' within {store.mask_name}'}.",
        store.strategy.describe(store.layout.grid.point),
        features.describe(),
    ]
    if lacking := sum(scan.lacks_voxels for scan in store.scans):
        points = store.layout.grid.points.capitalize()
        sentences.append(
            f"{points} missing from {counted(lacking, 'run')} were given the training subjects' mean response."
        )
    return sentences


def _model(cases: Cases, splits: Sequence[Split], result: CrossValidation) -> list[str]:
    split, tested = final_split(splits), [result.fits[one.name] for one in splits if one.test]
    final, member = result.fits[split.name], "run" if cases.groups.kind == "run" else "subject"
    sentences = [f"The model was {final.description}."]
    for name in (name for name in final.choices if name.endswith("share")):
        count = sum(bool(fit.choices[name]) for fit in tested)
        sentences.append(
            f"The {name.lower()}, chosen inside each fit, was above zero in {count} of "
            f"{counted(len(tested), 'tested fit')}, "
            f"and {final.choices[name]:g} in the final model."
        )
    if abandoned := sum(fit.is_abandoned for fit in result.fits.values()):
        sentences.append(
            f"In {abandoned} of {counted(len(result.fits), 'fit')} the network's training was stopped early or not "
            f"begun, "
            "because it could not earn a share, so it has no score of its own."
        )
    if cases.classes:
        sentences.append(
            "The model outputs probabilities, and predicts the likeliest class; classes were not rebalanced."
        )
    else:
        sentences.append(
            "The model outputs a value and a 95% prediction interval, from its errors on left-out training subjects."
        )
    if final.paths not in NETWORK_ONLY:
        fitted_to = f"the first split's training and validation {member}s" if split.test else f"all {member}s"
        sentences.append(f"The final {'linear ' if final.paths else ''}model was fitted to {fitted_to}.")
    if final.histories and not final.is_abandoned:
        trained, stopped = (len(cases.groups.members(part)) for part in (split.train, split.validation))
        sentences.append(
            f"The final networks were trained on {counted(trained, member)} and stopped on the other {stopped}."
        )
    return sentences


def _evaluation(cases: Cases, splitter: Splitter, evaluation: Evaluation) -> list[str]:
    controls = [title_of(name).lower() for name in evaluation.baselines if name not in PARTS_OF_THE_MODEL]
    widened = ", widened for the dependence between folds by Nadeau and Bengio's correction"
    repeated = f"repeated {splitter.repeats} times " if splitter.repeats > 1 else ""
    return [
        f"Performance was estimated by {splitter.describe()} that kept each {evaluation.group} whole, {repeated}"
        f"from seed {splitter.seed}, with every fitted step inside the split.",
        f"The 95% intervals count each {evaluation.group} as one unit ({cases.target.interval_method})"
        f"{widened if splitter.folds or splitter.leave_site_out else ''}.",
        f"Comparators on the same splits were: {', '.join(controls)}.",
        *permutation_methods(evaluation),
    ]


def methods_section(
    cases: Cases, splitter: Splitter, splits: Sequence[Split], result: CrossValidation, further: Sequence[str] = ()
) -> Section:
    sentences = [
        *_data(cases, result.evaluation),
        *_model(cases, splits, result),
        *_evaluation(cases, splitter, result.evaluation),
        *further,
        f"There was no external validation. Analyses used monai_fmri {__version__}.",
    ]
    text = Text(" ".join(filter(None, sentences)))
    return Section("Methods", [text, Text(UNKNOWN)] if cases.target.labels.column else [text])

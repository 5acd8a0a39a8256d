"""A methods paragraph filled in from a prognosis run, following the TRIPOD+AI items that a run can know."""

from dataclasses import dataclass
from typing import Any

from monai_fmri import __version__
from monai_fmri.cohorts.ledger import Ledger
from monai_fmri.cohorts.records import LeftOut
from monai_fmri.cohorts.samples import Samples, by_subject
from monai_fmri.cohorts.trials import MOTION_REASON
from monai_fmri.data.store import Store
from monai_fmri.report.page import Section, Text
from monai_fmri.report.prognosis import RIVALS, TESTED_MODELS

LINEAR = (
    "an average of ridge regressions on each subject's GLM responses to the trial types and their contrasts, with "
    "smoothing, penalty, weights and calibration chosen by leave-one-out within the training subjects"
)
ENSEMBLE = (
    "a 3D convolutional network for each trial type, trained to classify and reconstruct trials and combined by a "
    "multilayer perceptron on mean-pooled embeddings (Shi, Smucny and Davidson, 2022), stopped early on an inner "
    "validation split"
)
UNKNOWN = (
    "A run cannot know, and you must add: the source of the data, setting and dates; eligibility; treatments; how and "
    "when the outcome was assessed, and whether blind to the scans; acquisition and preprocessing; the reason for the "
    "sample size; results in demographic subgroups; ethics, funding, registration and patient involvement."
)


@dataclass(frozen=True)
class Design:
    """What ran. `folds` is None if each site was left out in turn, and `n_sites` 0 if none was recorded.

    `n_stopping` subjects chose the final networks' epochs. `shares` is the ensemble's in each fit, the final one last.
    """

    paths: str
    folds: int | None
    repeats: int
    seed: int
    group: str
    n_sites: int
    n_stopping: int
    shares: list[float]


def permutation_method(n_sites: int, refitted: bool) -> str:
    strata = " and ".join(["site"] * (n_sites > 1) + ["fold of the first repeat"] * refitted)
    among = f"subjects of the same {strata}" if strata else "subjects"
    then = "every step that sees them was refitted" if refitted else "the model's predictions were scored against them"
    return f"Outcomes were shuffled among {among}, and {then}."


def _subjects(metrics: dict[str, Any], trials: Samples, target: str, design: Design) -> list[str]:
    kind = "simulated subjects" if metrics["simulated"] else "subjects"
    sites = f" from {design.n_sites} sites" if design.n_sites > 1 else ""
    whole = {
        key: count for key, count in Ledger.of(trials.cohort, trials).left_out.items() if key[0] in ("subject", "run")
    }
    excluded = "; ".join(LeftOut(whole).lines())
    return [
        f"We developed and internally validated a model to predict {target} from task fMRI in {metrics['n_test']} "
        f"{kind}{sites}, {metrics['n_positive']} of them with the positive outcome ({metrics['positive']}).",
        f"Excluded were {excluded}." if excluded else "No subject or run was excluded.",
    ]


def _trial_frames(trials: Samples) -> str:
    def listed(offsets: list[float], start: float = 0.0) -> str:
        return ", ".join(f"{start + seconds + trials.timing['delay']:g}" for seconds in offsets)

    first, second = trials.timing["cue_offsets"], trials.timing["probe_offsets"]
    with_probe = f"{listed(first)} s after the cue and {listed(second)} s after the probe"
    from_onset = f"{listed(first)}, {listed(second, trials.timing['probe_delay'])} s after its onset"
    has_probe = {trial.event.probe is not None for trial in trials.items}
    if len(has_probe) == 2:
        return f"{with_probe} or, where no probe was recorded, {from_onset}"
    return with_probe if True in has_probe else from_onset


def _predictors(trials: Samples, store: Store, design: Design) -> list[str]:
    counts = ", ".join(f"{name} {count}" for name, count in trials.counts().items())
    sentences = [
        f"Predictors were {store.layout.n_voxels:,} voxels ({store.layout.grid}) in {len(trials.items)} trials "
        f"({counts}).",
        store.strategy.describe(),
    ]
    if design.paths != "linear":
        sentences.append(f"For the networks, a trial comprised the frames nearest {_trial_frames(trials)}.")
    dropped = sum(count for (_, reason, _), count in trials.left_out.items() if reason == MOTION_REASON)
    if not any(run.entry.confounds for run in trials.cohort.runs):
        sentences.append("No motion estimates were available.")
    else:
        threshold = trials.timing["motion_threshold"]
        has_displacement = any(run.mean_displacement is not None for run in trials.cohort.runs)
        rule = f" or moved by more than {threshold:g} mm" if threshold and has_displacement else ""
        sentences.append(f"{dropped} trial(s) were dropped for a frame that was flagged{rule}.")
    types = [{trial.label for trial in own} for own in by_subject(trials.items).values()]
    if lacking := sum(len(own) < len(trials.classes) for own in types):
        sentences.append(f"{lacking} subject(s) lacked a trial type, which then contributed nothing.")
    if lacking := sum(scan.lacks_voxels for scan in store.scans):
        sentences.append(f"Voxels missing from {lacking} run(s) were given the training subjects' mean response.")
    return sentences


def _model(design: Design) -> list[str]:
    if design.paths != "both":
        return [f"The model was {LINEAR if design.paths == 'linear' else ENSEMBLE}."]
    return [
        f"The model was a blend of {LINEAR}, and {ENSEMBLE}.",
        f"The networks' share, chosen on that split, was above zero in {sum(map(bool, design.shares[:-1]))} of "
        f"{len(design.shares) - 1} cross-validated fits, and {design.shares[-1]:g} in the final model.",
    ]


def _evaluation(metrics: dict[str, Any], design: Design) -> list[str]:
    scheme = f"stratified {design.folds}-fold" if design.folds else "leave-one-site-out"
    controls = [RIVALS[name].lower() for name in metrics["baselines"] if name not in ("linear", "ensemble")]
    sentences = [
        f"Performance was estimated by {scheme} cross-validation that kept each {design.group} whole, run "
        f"{design.repeats} time(s) from seed {design.seed}, with every fitted step inside the fold.",
        f"The 95% intervals count each {design.group} as one unit (Wilson for proportions, Newcombe for the AUC, "
        "DeLong for paired differences), widened for the dependence between folds by Nadeau and Bengio's correction.",
        f"Comparators on the same folds were: {', '.join(controls)}.",
    ]
    for test in metrics["permutation_tests"]:
        sentences.append(
            f"{TESTED_MODELS[test['model']].capitalize()} was tested with {test['permutations']} permutations."
        )
    if metrics["permutation_tests"]:
        sentences.append(permutation_method(design.n_sites, refitted=True))
        if design.group != "subject":
            sentences.append(f"Subjects of one {design.group} traded outcomes together, with another of the same size.")
    if design.paths != "ensemble":
        sentences.append("The final linear model was fitted to all subjects.")
    if design.paths != "linear":
        trained = metrics["n_test"] - design.n_stopping
        sentences.append(
            f"The final networks were trained on {trained} subjects and stopped on the other {design.n_stopping}."
        )
    return sentences


def methods_section(metrics: dict[str, Any], trials: Samples, store: Store, target: str, design: Design) -> Section:
    sentences = [
        *_subjects(metrics, trials, target, design),
        *_predictors(trials, store, design),
        *_model(design),
        "It outputs a probability, classified at 0.5; classes were not rebalanced.",
        *_evaluation(metrics, design),
        f"There was no external validation. Analyses used monai_fmri {__version__}.",
    ]
    return Section("Methods", [Text(" ".join(sentences)), Text(UNKNOWN)])

"""A methods paragraph filled in from a prognosis run, following the TRIPOD+AI items that a run can know."""

from typing import Any

from monai_fmri import __version__
from monai_fmri.cohorts.records import LeftOut
from monai_fmri.cohorts.samples import Samples
from monai_fmri.data.store import Store
from monai_fmri.report.page import Section, Text
from monai_fmri.report.prognosis import RIVALS

LINEAR = (
    "an average of ridge regressions on each subject's GLM responses to the trial types and their contrasts, with "
    "smoothing, penalty, weights and calibration chosen by leave-one-out within the training subjects"
)
ENSEMBLE = (
    "a 3D convolutional network for each trial type, trained to classify and reconstruct trials and combined by a "
    "multilayer perceptron on mean-pooled embeddings (Shi, Smucny and Davidson, 2022), stopped early on an inner "
    "validation split"
)
MODELS = {"linear": LINEAR, "ensemble": ENSEMBLE, "both": f"a blend, fixed beforehand, of {LINEAR}, and {ENSEMBLE}"}
UNKNOWN = (
    "A run cannot know, and you must add: the source of the data, setting and dates; eligibility; treatments; how and "
    "when the outcome was assessed, and whether blind to the scans; acquisition and preprocessing; the reason for the "
    "sample size; results in demographic subgroups; ethics, funding, registration and patient involvement."
)


def methods_section(
    metrics: dict[str, Any], trials: Samples, store: Store, left_out: LeftOut, target: str, design: dict[str, Any]
) -> Section:
    """`design` has `paths`, `folds`, `repeats`, `seed`, `group`, `sites` and `by_site`."""
    timing, counts = trials.timing, ", ".join(f"{name} {count}" for name, count in trials.counts().items())
    offsets = [
        ", ".join(f"{seconds + timing['delay']:g}" for seconds in timing[key])
        for key in ("cue_offsets", "probe_offsets")
    ]
    has_probes = any(trial.event.probe is not None for trial in trials.items)
    probe = "the probe" if has_probes else f"a point {timing['probe_delay']:g} s into the trial"
    threshold = (
        f" or a framewise displacement above {timing['motion_threshold']:g} mm" if timing["motion_threshold"] else ""
    )
    has_motion = any(run.entry.confounds for run in trials.cohort.runs)
    scheme = "leave-one-site-out" if design["by_site"] else f"stratified {design['folds']}-fold"
    controls = [RIVALS[name].lower() for name in metrics["baselines"] if name not in ("linear", "ensemble")]
    sentences = [
        f"We developed and internally validated a model to predict {target} from task fMRI in {metrics['n_test']} "
        f"{'simulated ' * metrics['simulated']}subjects from {design['sites']} site(s), "
        f"{metrics['n_positive']} of them with the positive outcome ({metrics['positive']}).",
        f"Excluded, without imputation, were {'; '.join(left_out.lines())}."
        if left_out
        else "No subject was excluded.",
        f"Predictors were {store.layout.n_voxels:,} voxels ({store.layout.grid}) in {len(trials.items)} "
        f"trials ({counts}).",
        store.strategy.describe(),
        f"A trial comprised the frames nearest {offsets[0]} s after the cue and {offsets[1]} s after {probe}.",
        f"Trials with a motion flag{threshold} were dropped." if has_motion else "No motion estimates were available.",
        "A missing trial type was marked as absent and contributed nothing; classes were not rebalanced.",
        f"The model was {MODELS[design['paths']]}.",
        "It outputs a probability, classified at 0.5.",
        f"Performance was estimated by {scheme} cross-validation that kept each {design['group']} whole, run "
        f"{design['repeats']} time(s) from seed {design['seed']}, with every fitted step inside the fold; the final "
        "model was refitted on all subjects.",
        "The 95% intervals are over subjects (Wilson for proportions, Newcombe for the AUC, DeLong for paired "
        "differences), widened for the dependence between folds by Nadeau and Bengio's correction.",
        f"Comparators on the same folds were: {', '.join(controls)}.",
        *(
            f"The {test['model']} model was tested with {test['permutations']} permutations of the outcome "
            "within site and fold."
            for test in metrics["permutation_tests"]
        ),
        f"There was no external validation. Analyses used monai_fmri {__version__}.",
    ]
    return Section("Methods", [Text(" ".join(sentences)), Text(UNKNOWN)])

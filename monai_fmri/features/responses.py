"""Each subject's mean response to each trial type, estimated with all events modelled."""

from collections import defaultdict

import numpy as np
import torch

from monai_fmri.cohorts.censoring import moved_frames
from monai_fmri.cohorts.design import event_responses
from monai_fmri.cohorts.samples import Sample, Samples, TrialTiming, by_run
from monai_fmri.data.store import Store
from monai_fmri.images.cleaning import orthonormal_basis


def mean_responses(trials: Samples[TrialTiming], store: Store, used: list[Sample], ridge: float = 0.02) -> torch.Tensor:
    """`(types, voxels)` from one subject's `used` trials, as peak responses; zero for a type that they lack.

    A general linear model over all the subject's runs, `B = (D'D + P)^-1 D'Y`. `D` has a regressor for each type, with
    drift, confounds, other events and bad frames projected out. `P` shrinks the types towards their common response,
    by `ridge` times the rarest type's energy, which keeps the estimate stable where trials follow each other closely.
    """
    n_types, used = len(trials.classes), [trial for trial in used if trial.label >= 0]
    if trials.cohort.holds_maps or not used:
        return _mean_maps(n_types, store, used)
    gram, moments = np.zeros((n_types, n_types)), torch.zeros(n_types, store.layout.n_voxels)
    for index, positions in by_run(used).items():
        run, in_run = trials.cohort.runs[index], [used[at] for at in positions]
        shapes = event_responses(run, [trial.event for trial in in_run])
        design = shapes @ np.eye(n_types)[[trial.label for trial in in_run]] / np.median(shapes.max(axis=0))
        others, used_events = defaultdict(list), {trial.event for trial in in_run}
        for event in run.events:
            if event not in used_events:
                others[event.label].append(event)
        regressors, steady = store.strategy.regressors(run)
        good = steady & ~moved_frames(run, trials.timing.motion_threshold)
        unused = [event_responses(run, events).sum(axis=1) for events in others.values()]
        nuisance = orthonormal_basis(np.column_stack([regressors, *unused]) * good[:, None])
        design = design * good[:, None]
        design -= nuisance @ (nuisance.T @ design)
        gram += design.T @ design
        moments += torch.from_numpy(design.T).float() @ store.series(index)
    present = np.isin(np.arange(n_types), [trial.label for trial in used]).astype(float)
    centring = np.diag(present) - np.outer(present, present) / present.sum()
    penalty = ridge * centring * np.diag(gram)[present > 0].min() + 1e-6 * np.eye(n_types)
    return torch.from_numpy(np.linalg.inv(gram + penalty)).float() @ moments


def _mean_maps(n_types: int, store: Store, maps: list[Sample]) -> torch.Tensor:
    sums, counts = torch.zeros(n_types, store.n_voxels), torch.zeros(n_types, 1)
    for one in maps:
        sums[one.label] += store.frames(one.run, one.frames)[0]
        counts[one.label] += 1
    return sums / counts.clamp_min(1)

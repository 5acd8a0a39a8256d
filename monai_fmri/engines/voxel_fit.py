"""The closed-form fit of the voxel path: class patterns, whitened by the noise, times a weight for each frame.

Smoothing, shrinkage, frame weights and calibration come from inner cross-validation over the training groups.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from monai_fmri.cohorts.design import responses
from monai_fmri.cohorts.samples import Sample, Samples, labels_of
from monai_fmri.cohorts.splits import deal
from monai_fmri.data.smoothing import Smoother, smoothed_volumes
from monai_fmri.engines.calibration import beats_guessing, fit_scale, log_losses
from monai_fmri.engines.evidence import Evidence, Summary, summarise
from monai_fmri.errors import InputError
from monai_fmri.networks.band import VoxelPath

# On a large grid the narrowest kernel would cost as much as the others together.
WIDTHS_IN_VOXELS = {False: (4.0, 2.5, 1.5, 0.0), True: (4.0, 2.5, 0.0)}
CHEAP_VOXELS = 20_000
THRESHOLDS = (0.0, 2.0, 5.0)
INNER_FOLDS = 4


@dataclass(frozen=True)
class VoxelFit:
    """`held_out` holds the inner folds' logits for the training samples; `patterns` are class means, as volumes."""

    fwhm: float
    threshold: float
    held_out: torch.Tensor
    patterns: torch.Tensor


class _Discriminant:
    """A linear discriminant for the data of some inner folds, at one smoothing."""

    def __init__(self, summary: Summary, folds: list[int], smoother: Smoother) -> None:
        contrasts, self.grand = summary.means(folds)
        self.noise = summary.noise_model(folds, contrasts, self.grand)
        self.whitened, self.counts, self.smoother = self.noise.whiten(contrasts), summary.counts[folds].sum(0), smoother

    def collapsed(self, course: torch.Tensor, threshold: float) -> tuple[torch.Tensor, torch.Tensor]:
        """Weights on the unsmoothed voxels, and their score for the grand mean."""
        weights = course @ self.whitened
        if threshold:
            # A focal response leaves most voxels with noise alone, so the median voxel shows the noise level.
            own_part = weights * self.noise.own_variance
            strength = self.counts @ (own_part * weights)
            kept = (1 - threshold * strength.median() / strength.clamp_min(1e-30)).clamp_min(0)
            weights = self.noise.whiten(kept * own_part)
        return self.smoother.transposed(weights), weights @ (course @ self.grand)


@dataclass(frozen=True)
class _Candidate:
    smoother: Smoother
    summary: Summary
    course: torch.Tensor
    threshold: float
    scale: float
    bias: torch.Tensor
    logits: torch.Tensor
    losses: torch.Tensor


def fit_voxel_path(
    path: VoxelPath,
    evidence: Evidence,
    items: list[Sample],
    groups: np.ndarray,
    seed: int = 0,
    smoothing: Sequence[float] | None = None,
) -> VoxelFit:
    """Fit `path` to `items`, whose `groups` inner folds keep whole. `smoothing` lists widths to try, in millimetres."""
    if evidence.samples.timing["whole_events"]:
        raise InputError("the voxel path needs windows of one length. With paper.json, keep `paths` at attention.")
    layout, random = evidence.store.layout, np.random.default_rng(seed)
    folds = inner_folds(groups, labels_of(items), random)
    summary = summarise(evidence, items, folds, random)
    is_large = layout.n_voxels > CHEAP_VOXELS
    if smoothing is None:
        smoothing = [float(width * layout.grid.voxel_size.min()) for width in WIDTHS_IN_VOXELS[is_large]]
    # Narrow kernels cost the most. Across subjects, once a wide one works and a narrower is worse, the rest are too.
    may_stop = is_large and len({sample.subject for sample in items}) > 1
    best: _Candidate | None = None
    for fwhm in sorted(smoothing, reverse=True):
        candidates = _candidates(evidence, items, folds, summary, Smoother(layout, fwhm))
        candidate = min(candidates, key=lambda candidate: candidate.losses.mean().item())
        if best is None or candidate.losses.mean() < best.losses.mean():
            best = candidate
        elif may_stop and beats_guessing(best.logits, torch.from_numpy(labels_of(items))):
            break
    assert best is not None
    everyone = list(range(len(summary.counts)))
    weights, offset = _Discriminant(best.summary, everyone, best.smoother).collapsed(best.course, best.threshold)
    path.weights.copy_(layout.unpack(best.scale * weights))
    path.bias.copy_(best.bias - best.scale * offset)
    course = _typical_response(evidence.samples) if evidence.estimates else evidence.averaging @ best.course
    path.frame_weights.copy_(course)
    patterns = smoothed_volumes(layout, best.course @ summary.means(everyone)[0], best.smoother.fwhm)
    return VoxelFit(best.smoother.fwhm, best.threshold, best.logits, patterns)


def inner_folds(groups: np.ndarray, labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    classes: dict[str, set[int]] = {}
    for name, label in zip(groups.tolist(), labels.tolist(), strict=True):
        classes.setdefault(name, set()).add(label)
    dealt = deal({name: sorted(own) for name, own in classes.items()}, INNER_FOLDS, random)
    fold_of = {name: fold for fold, names in enumerate(dealt) for name in names}
    return np.array([fold_of[name] for name in groups.tolist()])


def _candidates(
    evidence: Evidence, items: list[Sample], folds: np.ndarray, unsmoothed: Summary, smoother: Smoother
) -> Iterator[_Candidate]:
    summary = unsmoothed.smoothed(smoother)
    everyone, labels = range(len(summary.counts)), torch.from_numpy(labels_of(items))
    fits = [_Discriminant(summary, [other for other in everyone if other != fold], smoother) for fold in everyone]
    course = _time_course(summary, fits)
    scores = torch.empty(len(items), len(THRESHOLDS) * summary.counts.shape[1])
    for fold, fit in enumerate(fits):
        weights, offsets = map(torch.cat, zip(*(fit.collapsed(course, level) for level in THRESHOLDS), strict=True))
        held_out = np.flatnonzero(folds == fold)
        scores[held_out] = (
            evidence.scores([items[at] for at in held_out], weights, evidence.averaging @ course) - offsets
        )
    counts = summary.counts.sum(dim=0)
    prior, members = torch.log((counts + 1e-3) / len(items)), functional.one_hot(labels, len(counts))
    for threshold, own in zip(THRESHOLDS, scores.chunk(len(THRESHOLDS), dim=1), strict=True):
        # The midpoints between classes come from held-out scores: training scores overstate them for rare classes.
        midpoint = ((own * members).sum(dim=0) / counts.clamp_min(1) / 2).clamp_min(0)
        scale = fit_scale(own - midpoint, prior, labels)
        logits = scale * (own - midpoint) + prior
        bias = prior - scale * midpoint
        yield _Candidate(smoother, summary, course, threshold, scale, bias, logits, log_losses(logits, labels))


def _time_course(summary: Summary, fits: list[_Discriminant]) -> torch.Tensor:
    """Noise is independent between folds, so products across them hold only the signal's time course."""
    agreement = torch.zeros(summary.sums.shape[2], summary.sums.shape[2])
    for fit, sums, counts in zip(fits, summary.sums, summary.counts, strict=True):
        agreement += (fit.whitened @ (sums - counts[:, None, None] * fit.grand).transpose(1, 2)).sum(dim=0)
    course = torch.linalg.eigh(agreement + agreement.T).eigenvectors[:, -1]
    return course * course[course.abs().argmax()].sign()


def _typical_response(samples: Samples) -> torch.Tensor:
    """Stands in for the GLM where the network is given a bare window."""
    times = samples.timing["delay"] + samples.timing["frame_interval"] * np.arange(samples.n_frames)
    response = responses(times, [0], [float(np.median([sample.event.duration for sample in samples.items]))])[:, 0]
    return functional.normalize(torch.from_numpy(response).float(), dim=0)

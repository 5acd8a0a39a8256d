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
from monai_fmri.data.smoothing import smoothed_volumes
from monai_fmri.data.threads import side_by_side
from monai_fmri.engines.calibration import beats_guessing, clearly_lower, fit_scale, log_losses
from monai_fmri.engines.evidence import Summary, summarise
from monai_fmri.engines.views import View, Views
from monai_fmri.errors import InputError
from monai_fmri.networks.band import VoxelPath

# On a large grid the narrowest kernel would cost as much as the others together.
WIDTHS_IN_VOXELS = {False: (4.0, 2.5, 1.5, 0.0), True: (4.0, 2.5, 0.0)}
CHEAP_VOXELS = 20_000
THRESHOLDS = (0.0, 2.0, 5.0)
INNER_FOLDS = 4
LEAST_GAIN = 0.1


@dataclass(frozen=True)
class VoxelFit:
    """`held_out` holds the inner folds' logits for the training samples; `course` weights the bins of a sample."""

    fwhm: float
    threshold: float
    held_out: torch.Tensor
    course: torch.Tensor


class _Discriminant:
    """A linear discriminant for the data of some inner folds, in one view."""

    def __init__(self, view: View, summary: Summary, folds: list[int]) -> None:
        self.contrasts, self.grand = summary.means(folds)
        self.noise = view.noise_model(*summary.residuals(folds, self.contrasts + self.grand))
        self.whitened, self.counts = self.noise.whiten(self.contrasts), summary.counts[folds].sum(dim=0)

    def collapsed(self, course: torch.Tensor, thresholds: Sequence[float]) -> tuple[torch.Tensor, torch.Tensor]:
        """Weights `(thresholds × classes, voxels)`, and their scores for the grand mean."""
        contrasts, whitened = course @ self.contrasts, course @ self.whitened
        own_part = contrasts - self.noise.explained(whitened)
        strength = (self.counts @ (own_part * whitened)).abs().clamp_min(1e-30)
        # A focal response leaves most voxels with noise alone, so the median voxel shows the noise level.
        level = strength.median() / strength
        kept = [(1 - threshold * level).clamp_min(0) * own_part if threshold else contrasts for threshold in thresholds]
        weights = self.noise.whiten(torch.cat(kept))
        return weights, weights @ (course @ self.grand)


@dataclass(frozen=True)
class _Candidate:
    view: View
    summary: Summary
    course: torch.Tensor
    threshold: float
    scale: float
    bias: torch.Tensor
    logits: torch.Tensor
    losses: torch.Tensor


def fit_voxel_path(
    path: VoxelPath,
    views: Views,
    items: list[Sample],
    groups: np.ndarray,
    seed: int = 0,
    smoothing: Sequence[float] | None = None,
) -> VoxelFit:
    """Fit `path` to `items`, whose `groups` inner folds keep whole. `smoothing` lists widths to try, in millimetres."""
    evidence, layout, labels = views.unsmoothed, views.store.layout, labels_of(items)
    if evidence.samples.timing["whole_events"]:
        raise InputError("the voxel path needs windows of one length. With paper.json, keep `paths` at attention.")
    folds, is_large = inner_folds(groups, labels, np.random.default_rng(seed)), layout.n_voxels > CHEAP_VOXELS
    subjects = [sample.subject for sample in items]
    # Narrow kernels cost the most, and fine patterns seldom carry over to other subjects.
    may_stop = smoothing is None and is_large and len(set(zip(subjects, folds, strict=True))) == len(set(subjects))
    if smoothing is None:
        smoothing = [float(width * layout.grid.voxel_size.min()) for width in WIDTHS_IN_VOXELS[is_large]]
    best: _Candidate | None = None
    for fwhm in sorted(smoothing, reverse=True):
        candidate = min(_candidates(views[fwhm], items, folds, seed), key=_mean_loss)
        wider, best = best, min(best or candidate, candidate, key=_mean_loss)
        gains = wider is None or clearly_lower(candidate.losses, wider.losses, margin=LEAST_GAIN * _mean_loss(wider))
        if may_stop and not gains and beats_guessing(best.logits, torch.from_numpy(labels)):
            break
    assert best is not None
    final = _Discriminant(best.view, best.summary, list(range(len(best.summary.counts))))
    weights, offset = final.collapsed(best.course, [best.threshold])
    path.weights.copy_(layout.unpack(best.scale * best.view.smoother.transposed(weights)))
    path.bias.copy_(best.bias - best.scale * offset)
    course = _typical_response(evidence.samples) if evidence.estimates else evidence.averaging @ best.course
    path.frame_weights.copy_(course)
    return VoxelFit(best.view.smoother.fwhm, best.threshold, best.logits, best.course)


def class_patterns(views: Views, items: list[Sample], fitted: VoxelFit) -> torch.Tensor:
    """Each class's mean less the mean of all, as volumes at full resolution, weighted and smoothed as in the fit."""
    evidence = views.unsmoothed
    summary = summarise(evidence, items, np.zeros(len(items)), evidence.averaging @ fitted.course[:, None], 0, 0)
    return smoothed_volumes(views.store.layout, summary.means([0])[0][:, 0], fitted.fwhm)


def inner_folds(groups: np.ndarray, labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    classes: dict[str, set[int]] = {}
    for name, label in zip(groups.tolist(), labels.tolist(), strict=True):
        classes.setdefault(name, set()).add(label)
    dealt = deal({name: sorted(own) for name, own in classes.items()}, INNER_FOLDS, random)
    fold_of = {name: fold for fold, names in enumerate(dealt) for name in names}
    return np.array([fold_of[name] for name in groups.tolist()])


def _mean_loss(candidate: _Candidate) -> float:
    return candidate.losses.mean().item()


def _candidates(view: View, items: list[Sample], folds: np.ndarray, seed: int) -> Iterator[_Candidate]:
    evidence = view.evidence
    summary = summarise(evidence, items, folds, evidence.averaging, view.noise_frames, seed)
    everyone, labels = range(len(summary.counts)), torch.from_numpy(labels_of(items))

    def without(fold: int) -> _Discriminant:
        return _Discriminant(view, summary, [other for other in everyone if other != fold])

    def score(fold: int) -> torch.Tensor:
        weights, offsets = fits[fold].collapsed(course, THRESHOLDS)
        held_out = [items[at] for at in np.flatnonzero(folds == fold)]
        return evidence.scores(held_out, weights, evidence.averaging @ course) - offsets

    with side_by_side(without, everyone) as made:
        fits = list(made)
    course = _time_course(summary, fits)
    with side_by_side(score, everyone) as parts:
        scores = torch.cat(list(parts))[folds.argsort(kind="stable").argsort()]
    counts = summary.counts.sum(dim=0)
    prior, members = torch.log((counts + 1e-3) / len(items)), functional.one_hot(labels, len(counts))
    for threshold, own in zip(THRESHOLDS, scores.chunk(len(THRESHOLDS), dim=1), strict=True):
        # The midpoints between classes come from held-out scores: training scores overstate them for rare classes.
        midpoint = ((own * members).sum(dim=0) / counts.clamp_min(1) / 2).clamp_min(0)
        scale = fit_scale(own - midpoint, prior, labels)
        logits = scale * (own - midpoint) + prior
        bias = prior - scale * midpoint
        yield _Candidate(view, summary, course, threshold, scale, bias, logits, log_losses(logits, labels))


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

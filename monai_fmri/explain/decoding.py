"""Explanations of a network, averaged over held-out events that it classified correctly."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional
from torch.utils.data import default_collate

from monai_fmri.estimators.network_classifier import NetworkClassifier
from monai_fmri.estimators.precomputed import VOXELS_AT_ONCE
from monai_fmri.explain.frames import attention_over_time, final_embeddings, frame_importance
from monai_fmri.explain.grad_cam import grad_cam, map_layer
from monai_fmri.features.events import Events
from monai_fmri.networks.layers import PatchMeans

MOST_EMBEDDED = 600


def explain_network(
    estimator: NetworkClassifier, X: Events, y: np.ndarray, is_correct: np.ndarray, per_class: int
) -> dict[str, torch.Tensor]:
    """Sums, named as in `importance/0`, over up to `per_class` correct events of each class.

    Also the `embeddings` of some events, right or wrong, and their `embedded_labels`.
    """
    path, dataset, layer = estimator.path, estimator.dataset(X, y), map_layer(estimator.path, X.space)
    order = np.random.default_rng(0).permutation(len(y))
    step = max(1, VOXELS_AT_ONCE // (len(dataset[0]["image"]) * X.space.box_mask.size))

    def batches(rows: np.ndarray) -> Iterator[torch.Tensor]:
        for start in range(0, len(rows), step):
            items = default_collate([dataset[row] for row in rows[start : start + step].tolist()])
            yield dataset.prepare_batch(items, estimator.hardware.device)[0]

    sums: dict[str, torch.Tensor] = {}
    for label in np.unique(y).tolist():
        for windows in batches(order[(y[order] == label) & is_correct[order]][:per_class]):
            # Zero is the run's mean only where the mean was removed.
            blank = windows.mean(dim=1, keepdim=True) * (X.store.strategy.scale == "none")
            parts = {
                "count": torch.ones(len(windows)),
                "importance": frame_importance(path, windows, label, blank),
                "attention": attention_over_time(path, windows),
                "evidence": grad_cam(path, windows, label, layer) if layer else None,
            }
            for name, part in parts.items():
                if part is not None:
                    sums[f"{name}/{label}"] = sums.get(f"{name}/{label}", 0) + part.sum(dim=0).cpu()
    patches = getattr(getattr(path, "encoder", None), "coarsen", None)
    if isinstance(patches, PatchMeans) and patches.step > 1:  # Each fit has its own, so these go back to the vertices.
        for name in (name for name in sums if name.startswith("evidence/")):
            sums[name] = functional.pad(sums[name], (0, 1))[:, patches.patch_of.cpu()]
    shown = order[:MOST_EMBEDDED]
    embeddings = torch.cat([final_embeddings(path, windows).cpu() for windows in batches(shown)])
    return sums | {"embeddings": embeddings, "embedded_labels": torch.from_numpy(y[shown])}


def class_means(fits: list[dict[str, torch.Tensor]], name: str, n_classes: int) -> dict[int, np.ndarray]:
    """The mean over all fits of what `explain_network` summed under `name`, for each class that has any."""
    means = {}
    for label in range(n_classes):
        if having := [fit for fit in fits if f"{name}/{label}" in fit]:
            total, count = (
                np.sum([fit[f"{key}/{label}"].numpy() for fit in having], axis=0) for key in (name, "count")
            )
            means[label] = total / count
    return means


def t_sne(embeddings: np.ndarray) -> np.ndarray | None:
    from sklearn.manifold import TSNE

    if len(embeddings) < 8 or not embeddings.std(axis=0).any():
        return None
    return TSNE(perplexity=min(30, (len(embeddings) - 1) / 3), max_iter=500, random_state=0).fit_transform(embeddings)

"""Explanations of a decoder, averaged over held-out events that it classified correctly."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import default_collate

from monai_fmri.cohorts.samples import labels_of
from monai_fmri.data.datasets import PrepareBatch, SampleDataset
from monai_fmri.data.layout import Layout
from monai_fmri.data.store import Store
from monai_fmri.engines.stages import VOXELS_AT_ONCE
from monai_fmri.explain.frames import attention_over_time, final_embeddings, frame_importance
from monai_fmri.explain.grad_cam import MapLayer, grad_cam, map_layer

MOST_EMBEDDED = 600


def explain_fit(
    path: nn.Module, dataset: SampleDataset, store: Store, predicted: np.ndarray, per_class: int, device: torch.device
) -> dict[str, Any]:
    """Sums over up to `per_class` correct events of each class, and the embeddings of some events, right or wrong."""
    labels, layer = labels_of(list(dataset.data)), map_layer(path, store.layout)
    order = np.random.default_rng(0).permutation(len(labels))
    step = max(1, VOXELS_AT_ONCE // (len(dataset[0]["image"]) * store.layout.box_mask.size))

    def batches(rows: np.ndarray) -> Any:
        for start in range(0, len(rows), step):
            items = default_collate([dataset[row] for row in rows[start : start + step].tolist()])
            yield PrepareBatch(store.layout)(items, device)[0]

    sums: dict[int, dict[str, torch.Tensor]] = {}
    for label in np.unique(labels).tolist():
        for windows in batches(order[(labels[order] == label) & (predicted[order] == label)][:per_class]):
            # Zero is the run's mean only where the mean was removed.
            blank = windows.mean(dim=1, keepdim=True) * (store.strategy.scale == "none")
            parts = {
                "count": torch.ones(len(windows)),
                "importance": frame_importance(path, windows, label, blank),
                "attention": attention_over_time(path, windows),
                "evidence": grad_cam(path, windows, label, layer) if layer else None,
            }
            _add(sums, label, {name: part.sum(dim=0).cpu() for name, part in parts.items() if part is not None})
    shown = order[:MOST_EMBEDDED]
    return {
        "sums": sums,
        "layer": vars(layer) if layer else None,
        "embeddings": torch.cat([final_embeddings(path, windows).cpu() for windows in batches(shown)]),
        "embedded_labels": torch.from_numpy(labels[shown]),
    }


def _add(sums: dict[int, dict[str, torch.Tensor]], label: int, parts: dict[str, torch.Tensor]) -> None:
    sums[label] = {name: part + sums.get(label, {}).get(name, 0) for name, part in parts.items()}


@dataclass
class Explanation:
    """`means[label]` holds `importance`, and `attention` and `evidence` where the network has them."""

    means: dict[int, dict[str, np.ndarray]] = field(default_factory=dict)
    layer: MapLayer | None = None
    scatter: np.ndarray | None = None
    scatter_labels: np.ndarray | None = None

    @classmethod
    def of(cls, fits: list[dict[str, Any]]) -> "Explanation":
        if not fits:
            return cls()
        sums: dict[int, dict[str, torch.Tensor]] = {}
        for fit in fits:
            for label, parts in fit["sums"].items():
                _add(sums, label, parts)
        means = {
            label: {name: (part / parts["count"]).numpy() for name, part in parts.items()}
            for label, parts in sorted(sums.items())
        }
        first = fits[0]  # Embeddings of different fits lie in different spaces.
        layer = MapLayer(**first["layer"]) if first["layer"] else None
        return cls(means, layer, _t_sne(first["embeddings"].numpy()), first["embedded_labels"].numpy())

    def evidence(self, label: int, layout: Layout) -> np.ndarray:
        """`(frames, X, Y, Z)` on the box: the positive part of the mean evidence."""
        assert self.layer is not None
        return np.stack([self.layer.on_box(cells, layout) for cells in self.means[label]["evidence"].clip(0)])


def _t_sne(embeddings: np.ndarray) -> np.ndarray | None:
    from sklearn.manifold import TSNE

    if len(embeddings) < 8 or not embeddings.std(axis=0).any():
        return None
    return TSNE(perplexity=min(30, (len(embeddings) - 1) / 3), max_iter=500, random_state=0).fit_transform(embeddings)

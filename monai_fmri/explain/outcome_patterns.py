"""Where each trial type's response goes with the predicted outcome."""

import numpy as np

from monai_fmri.features.subjects import Subjects


def outcome_patterns(subjects: Subjects, logits: np.ndarray) -> np.ndarray:
    """`(types, voxels)`: the activation pattern of held-out `logits`, as a z value.

    This is the covariance of each voxel with the prediction (Haufe's transform), scaled by its standard error so that
    rare, noisy trial types can be compared with common ones. Weights would also show voxels that only cancel noise.
    """
    values, patterns = subjects.responses(), []
    for kind, counts in enumerate(subjects.counts.T):
        rows = np.flatnonzero(counts)
        centred = logits[rows] - logits[rows].mean() if len(rows) else logits[:0]
        sums = np.zeros((3, values.shape[2]))
        for row, weight in zip(rows, centred, strict=True):
            sums += [weight * values[row, kind], values[row, kind], values[row, kind].astype(float) ** 2]
        spread = np.sqrt((sums[2] - sums[1] ** 2 / max(len(rows), 1)).clip(0) * np.sum(centred**2) / max(len(rows), 1))
        patterns.append(np.divide(sums[0], spread, out=np.zeros_like(spread), where=spread > 1e-9))
    return np.array(patterns, np.float32)

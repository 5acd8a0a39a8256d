"""What `predict` gives for each case: logits for classes; for a number, its value and the half-width of its 95%
prediction interval. Functions tell the two by `n_classes`, which is 0 for a number."""

import numpy as np
from scipy import special

NORMAL_QUANTILE = 1.96


def n_classes_in(y: np.ndarray) -> int:
    return 0 if y.dtype.kind == "f" else int(y.max()) + 1


def coded(y: np.ndarray, n_classes: int) -> np.ndarray:
    """`(..., cases, columns)` to regress on: a number itself, or indicators, of which two classes need only one."""
    return (np.eye(n_classes)[y] if n_classes > 2 else y[..., None]).astype(np.float32)


def as_scores(outputs: np.ndarray, n_classes: int) -> np.ndarray:
    """Outputs in the columns of `coded`."""
    if n_classes > 2:
        return outputs - outputs.mean(axis=-1, keepdims=True)
    return outputs[..., 1:] - outputs[..., :1] if n_classes else outputs[..., :1]


def as_outputs(scores: np.ndarray, n_classes: int, half_width: np.ndarray | float = 0.0) -> np.ndarray:
    """The reverse of `as_scores`."""
    if n_classes > 2:
        return scores
    columns = (np.zeros_like(scores), scores) if n_classes else (scores, np.zeros_like(scores) + half_width)
    return np.concatenate(columns, axis=-1)


def as_reported(outputs: np.ndarray, n_classes: int) -> np.ndarray:
    """Logits as probabilities."""
    return special.softmax(outputs.astype(float), axis=1) if n_classes else outputs.astype(float)


def as_log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.clip(1e-300))


def fixed_answer(y: np.ndarray, n_classes: int) -> np.ndarray:
    """The output of a model that sees nothing: the training frequencies, or the training mean."""
    if n_classes:
        return as_log(np.bincount(y, minlength=n_classes) / len(y))
    return np.array([y.mean(), NORMAL_QUANTILE * y.std()])

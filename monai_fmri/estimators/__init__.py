"""Models with `fit(X, y)` and `predict(X)`: thin classes over plain array functions."""

from monai_fmri.estimators.pattern_classifier import PatternClassifier

__all__ = ["PatternClassifier"]

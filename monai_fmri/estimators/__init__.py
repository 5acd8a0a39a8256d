"""Models with `fit(X, y)` and `predict(X)`: thin classes over plain array functions."""

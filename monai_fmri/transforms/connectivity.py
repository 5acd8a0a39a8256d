import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Transform

from monai_fmri.errors import InputError
from monai_fmri.images.connectivity import correlation, log_correlation, upper_triangle
from monai_fmri.images.limits import MAX_PARCELS
from monai_fmri.transforms.base import DictionaryTwin, plain


class Connectivity(Transform):
    """`(T, parcels)` to a plain tensor `(parcels, parcels)` or, with `vectorize`, to its upper triangle.

    `kind` is `"correlation"`, or `"logarithm"` for its matrix logarithm. The correlations are first multiplied by
    `1 - shrinkage`: by default 0 for the first kind and 0.5, as in the bundles, for the second. Frames that are all
    NaN take no part. A parcel that is constant or not finite is missing, and its row and column are NaN.
    """

    def __init__(self, kind: str = "logarithm", shrinkage: float | None = None, vectorize: bool = False) -> None:
        if kind not in ("logarithm", "correlation") or not 0 <= (shrinkage or 0) <= 1:
            raise InputError("`kind` must be 'logarithm' or 'correlation', and `shrinkage` from 0 to 1.")
        self.kind, self.vectorize = kind, vectorize
        self.shrinkage = (0.5 if kind == "logarithm" else 0.0) if shrinkage is None else shrinkage

    def __call__(self, image: NdarrayOrTensor) -> torch.Tensor:
        series = plain(image).float()
        if series.ndim != 2 or len(series) < 3 or series.shape[1] > MAX_PARCELS:
            raise InputError(f"needs (frames, parcels), but got {tuple(series.shape)}. Put Parcellate before it.")
        series = series[~series.isnan().all(dim=1)]
        present = series.isfinite().all(dim=0) & (series != series[:1]).any(dim=0)
        measure = log_correlation if self.kind == "logarithm" else correlation
        matrix = measure(series.where(present, 0), self.shrinkage).where(present[:, None] & present, torch.nan)
        return upper_triangle(matrix) if self.vectorize else matrix


class Connectivityd(DictionaryTwin):
    """`Connectivity` for each of `keys`."""

    def __init__(
        self,
        keys: KeysCollection,
        kind: str = "logarithm",
        shrinkage: float | None = None,
        vectorize: bool = False,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, Connectivity(kind, shrinkage, vectorize), allow_missing_keys)

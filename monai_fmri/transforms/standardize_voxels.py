import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Transform

from monai_fmri.errors import InputError
from monai_fmri.images.cleaning import drift_regressors, percent_gain, standardize
from monai_fmri.transforms.base import DictionaryTwin, like, plain


class StandardizeVoxels(Transform):
    """Remove drift from a whole run and scale each voxel: `"zscore"`, or `"percent"` of its mean.

    Drift is a polynomial with one order per 150 s, or a straight line where the repetition time is unknown.
    Voxels that are constant, or not finite in some frame, become zero.
    """

    def __init__(self, scale: str = "zscore") -> None:
        if scale not in ("zscore", "percent"):
            raise InputError(f"`scale` must be 'zscore' or 'percent'; got {scale!r}.")
        self.scale = scale

    def __call__(self, image: NdarrayOrTensor) -> torch.Tensor:
        values = plain(image)
        series = values.detach().to("cpu", torch.float32).reshape(len(values), -1).numpy().copy()
        series[:, ~np.isfinite(series).all(axis=0)] = 0
        repetition_time = float(getattr(image, "meta", {}).get("repetition_time", 1 / len(series)))
        mean, deviation = standardize(series, drift_regressors(len(series), repetition_time))
        if self.scale == "percent":
            series *= percent_gain(mean, deviation)
        return like(torch.from_numpy(series).reshape(values.shape).to(values.device), image)


class StandardizeVoxelsd(DictionaryTwin):
    """`StandardizeVoxels` for each of `keys`."""

    def __init__(self, keys: KeysCollection, scale: str = "zscore", allow_missing_keys: bool = False) -> None:
        super().__init__(keys, StandardizeVoxels(scale), allow_missing_keys)

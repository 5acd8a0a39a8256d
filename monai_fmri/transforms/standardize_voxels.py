import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, Transform
from numpy.typing import ArrayLike

from monai_fmri.errors import InputError
from monai_fmri.images.cleaning import drift_regressors, percent_gain, standardize
from monai_fmri.transforms.base import Item, like, plain, repeating_absent_frames


class StandardizeVoxels(Transform):
    """Remove drift and any `confounds`, `(frames, series)`, from a whole run, and scale each voxel.

    `scale` is `"zscore"`, `"percent"` of the voxel's mean, or `"none"`, which leaves drift and mean in. Drift is a
    polynomial with one order per 150 s, or a straight line where the repetition time is unknown. Frames that are not
    `steady`, or all NaN, take no part. They become zero, as do voxels that are constant, or not finite in some frame.
    `half_precision` rounds the z-scores as the bundles' cache does.
    """

    def __init__(self, scale: str = "zscore", half_precision: bool = False) -> None:
        if scale not in ("zscore", "percent", "none"):
            raise InputError(f"`scale` must be 'zscore', 'percent' or 'none'; got {scale!r}.")
        self.scale, self.half_precision = scale, half_precision

    def __call__(
        self, image: NdarrayOrTensor, confounds: ArrayLike | None = None, steady: ArrayLike | None = None
    ) -> torch.Tensor:
        values = plain(image)
        series = values.detach().to("cpu", torch.float32).reshape(len(values), -1).numpy().copy()
        present = repeating_absent_frames(series)
        series[:, ~np.isfinite(series).all(axis=0)] = 0
        repetition_time = float(getattr(image, "meta", {}).get("repetition_time", 1 / len(series)))
        regressors = drift_regressors(len(series), repetition_time)[:, : 1 if self.scale == "none" else None]
        if confounds is not None:
            regressors = np.column_stack([regressors, np.asarray(confounds, float)])
        mean, deviation = standardize(
            series, regressors, present if steady is None else present & np.asarray(steady, bool)
        )
        if self.half_precision:
            series[:] = series.astype(np.float16)
        if self.scale == "percent":
            series *= percent_gain(mean, deviation)
        elif self.scale == "none":
            series = series * deviation + mean
        return like(torch.from_numpy(series).reshape(values.shape).to(values.device), image)


class StandardizeVoxelsd(MapTransform):
    """`StandardizeVoxels` for each of `keys`, with the arrays that `confounds_key` and `steady_key` name, if any."""

    def __init__(
        self,
        keys: KeysCollection,
        scale: str = "zscore",
        allow_missing_keys: bool = False,
        half_precision: bool = False,
        confounds_key: str | None = None,
        steady_key: str = "steady",
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = StandardizeVoxels(scale, half_precision)
        self.confounds_key, self.steady_key = confounds_key, steady_key

    def __call__(self, data: Item) -> Item:
        confounds, steady = data[self.confounds_key] if self.confounds_key else None, data.get(self.steady_key)
        return {**data, **{key: self.transform(data[key], confounds, steady) for key in self.key_iterator(data)}}

from pathlib import Path

import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Transform

from monai_fmri.errors import InputError
from monai_fmri.images.atlases import Atlas, parcel_means, parcel_sizes
from monai_fmri.images.parcel_names import ParcelNames
from monai_fmri.transforms.base import DictionaryTwin, grid_of, on_points, plain


class Parcellate(Transform):
    """Average a volume or a surface to `(T, parcels)`, by a label image or a `.dlabel.nii`. `names` lists them.

    Points that are constant or not finite take no part. A parcel that loses over half its points that way is NaN.
    """

    def __init__(self, parcellation: str | Path) -> None:
        self.atlas = Atlas.read(Path(parcellation))
        self.names = self.atlas.names

    def __call__(self, image: NdarrayOrTensor) -> torch.Tensor:
        values, shape = plain(image), tuple(image.shape[1:])
        grid = grid_of(image, shape)
        if grid is None and shape != self.atlas.grid.shape:
            raise InputError(f"the labels have shape {self.atlas.grid.shape}, but the image's frames have {shape}.")
        labels = (self.atlas.labels if grid is None else self.atlas.on(grid, "the image")).ravel()
        series = values.detach().to("cpu", torch.float32).flatten(1).numpy()
        means = torch.from_numpy(parcel_means(series, labels, parcel_sizes(labels, self.atlas))).to(values.device)
        return on_points(means, ParcelNames(len(self.names), self.names), image)


class Parcellated(DictionaryTwin):
    """`Parcellate` for each of `keys`."""

    def __init__(self, keys: KeysCollection, parcellation: str | Path, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, Parcellate(parcellation), allow_missing_keys)

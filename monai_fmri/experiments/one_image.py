"""A data list for one image, in memory or in a file."""

from pathlib import Path
from typing import Any

import nibabel as nib
import pandas as pd

from monai_fmri.cohorts.bids_index import BidsFile, BidsIndex
from monai_fmri.cohorts.sidecars import frame_timing
from monai_fmri.experiments.models import TrainedModel
from monai_fmri.files import Json, write_json
from monai_fmri.images.headers import read_header

Image = nib.spatialimages.SpatialImage | nib.Cifti2Image


def list_one_image(
    folder: Path, model: TrainedModel, image: Image | Path, events: Any, confounds: Any, subject: str | None
) -> Path:
    """Writes the list, and whatever is only in memory, to `folder`. `events` and `confounds` are paths or data
    frames."""
    if not isinstance(image, Path):
        path = folder / ("image.dtseries.nii" if isinstance(image, nib.Cifti2Image) else "image.nii")
        nib.save(image, path)
        image = path
    item = {"subject": "new", "image": str(image.absolute()), "run_name": image.name} | _from_its_folder(
        image.absolute()
    )
    for name, given in (("events", events), ("confounds", confounds)):
        if isinstance(given, pd.DataFrame):
            given.to_csv(given := folder / f"{name}.tsv", sep="\t", index=False, na_rep="n/a")
        item |= {} if given is None else {name: str(Path(given).absolute())}
    item |= {"subject": subject} if subject else {}
    frames = range(read_header([image], is_run=False).n_frames) if model.of_maps else ()
    write_json(folder / "image.json", {"training": [item | {"frame": frame} for frame in frames] or [item]})
    return folder / "image.json"


def _from_its_folder(image: Path) -> Json:
    """What a BIDS folder round the file says of it."""
    home = next((folder.parent for folder in image.parents[:3] if folder.name.startswith("sub-")), None)
    if home is None or "sub" not in (file := BidsFile.of(image, image.parent.relative_to(home).parts)).entities:
        return {}
    index = BidsIndex(home)
    timing = dict(zip(("repetition_time", "start_time"), frame_timing(image, index.metadata(file)), strict=True))
    paths = {"events": index.events(file), "confounds": index.confounds(file), "brain_mask": index.brain_mask(file)}
    return {"subject": file.entities["sub"], "space": file.space, **timing} | {
        name: str(path) for name, path in paths.items() if path
    }

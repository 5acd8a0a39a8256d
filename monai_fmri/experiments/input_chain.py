"""The public transforms that do for one case what the cache and the datasets do for all, as a model card's section."""

from pathlib import Path
from typing import Any

from monai_fmri.cohorts.events import as_texts
from monai_fmri.cohorts.samples import TrialTiming
from monai_fmri.data.datasets import steps_of
from monai_fmri.data.dense import needs_volumes
from monai_fmri.estimators.base import LINEAR_ONLY
from monai_fmri.experiments.models import TrainedModel
from monai_fmri.images.atlases import Atlas
from monai_fmri.images.parcel_names import ParcelNames
from monai_fmri.spaces.kinds import space_on

MASK, PARCELLATION = "models/mask", "models/parcellation"
SECTION = """## The network's input

From the entry's folder, this chain {purpose}:

```python
import monai.transforms
import monai_fmri.transforms

chain = monai.transforms.Compose([
{steps}
])
```

{use}
"""
OF_A_MAP = """Call it with a dictionary of `image`, the map's path, and any `frame`. It leaves at zero what
the bundle fills with the mean map, and does not round to half precision."""
OF_REST = """Call it with a dictionary of `image`, the run's path, `repetition_time`, and any `confounds` that the
cleaning names. Connectivity needs all of a subject's runs, so it comes from `monai_fmri.api.network_inputs`."""
OF_A_RUN = """Call it with a dictionary of `image`, the run's path; `repetition_time`, `onset` and `{time}` in seconds;
and `start_time` and `steady` if the first frame is not at 0 or some are censored.{confounds} It leaves at zero what
the bundle fills with a mean response: censored frames, and voxels that a scan lacks. GLM estimates, where the model
reads them, need all of a run's events, so they come from `monai_fmri.api.network_inputs`."""


def _step(name: str, **arguments: Any) -> dict[str, Any]:
    return {"_target_": name if "." in name else f"monai_fmri.transforms.{name}", "keys": "image", **arguments}


def _is_of_rest(model: TrainedModel) -> bool:
    return isinstance(model.spec.timing, TrialTiming) and not model.spec.timing.trial_types


def _atlas(model: TrainedModel) -> Atlas | None:
    return grid.atlas if isinstance(grid := model.layout.grid, ParcelNames) else None


def write_chain_files(model: TrainedModel, entry: Path) -> None:
    """The mask, and any parcellation, that the chain reads."""
    layout = model.layout
    whole = space_on(layout.grid, layout.mask)
    whole.write([entry / f"{MASK}{ending}" for ending in whole.endings], layout.mask[None].astype("f4"), None, False)
    if atlas := _atlas(model):
        atlas.write(entry / f"{PARCELLATION}{atlas.ending}")


def chain_of(model: TrainedModel) -> list[dict[str, Any]]:
    """As definitions."""
    spec, timing, box = model.spec, model.spec.timing, model.layout.box
    if isinstance(timing, TrialTiming):
        offsets = {"cue_offsets": timing.cue_offsets, "probe_offsets": timing.probe_offsets}
        frames = _step("TrialFramesd", **offsets, probe_delay=timing.probe_delay, delay=timing.delay)
    else:
        n_frames = None if timing.whole_events else spec.n_frames
        frames = _step("EventWindowd", n_frames=n_frames, frame_interval=timing.frame_interval, delay=timing.delay)
    confounds = {"confounds_key": "confounds"} if spec.cleaning.confounds else {}
    cleaning = _step("StandardizeVoxelsd", scale=spec.cleaning.scale, half_precision=True, **confounds)
    masking = _step("ResampleToMaskd", mask=MASK + model.layout.endings[0])
    corners = {"roi_start": [side.start for side in box], "roi_end": [side.stop for side in box]}
    averaging = [_step("Parcellated", parcellation=PARCELLATION + atlas.ending)] if (atlas := _atlas(model)) else []
    start = [_step("LoadBoldd"), *averaging, masking, cleaning, *([] if _is_of_rest(model) else [frames])]
    start = [_step("LoadMapd"), *averaging, masking] if model.of_maps else start
    crop = [_step("monai.transforms.SpatialCropd", **corners)] if model.layout.grid.kind == "volume" else []
    if model.network.paths in LINEAR_ONLY or not steps_of(model.preprocessing):
        return [*start, *crop]
    theirs = spec.preprocessing.get("transforms", [spec.preprocessing])
    if not needs_volumes(model.preprocessing, spec.dense):  # They saw only the mask's voxels.
        return [*start, *theirs, masking, *crop]
    resize = _step("monai.transforms.ResizeWithPadOrCropd", spatial_size=model.layout.shape)
    return [*start, *crop, *theirs] if spec.dense is True or not crop else [*start, *crop, *theirs, resize]


def _as_python(definition: Any) -> str:
    if isinstance(definition, list):
        return f"[{', '.join(map(_as_python, definition))}]"
    if not isinstance(definition, dict) or "_target_" not in definition:
        return repr(definition)
    name = definition["_target_"]
    arguments = ", ".join(f"{key}={_as_python(value)}" for key, value in definition.items() if key != "_target_")
    return f"{name if '.' in name else f'monai.transforms.{name}'}({arguments})"


def chain_section(model: TrainedModel) -> str:
    is_trial, confounds = isinstance(model.spec.timing, TrialTiming), as_texts(model.strategy.confounds)
    use = OF_A_RUN.format(
        time="probe" if is_trial else "duration",
        confounds=" Add `confounds`, `(frames, series)`: those that the cleaning names." if confounds else "",
    )
    return SECTION.format(
        purpose="reads one map"
        if model.of_maps
        else "cleans a run"
        if _is_of_rest(model)
        else f"turns a run into the frames of one {'trial' if is_trial else 'event'}",
        steps="\n".join(f"    {_as_python(step)}," for step in chain_of(model)),
        use=OF_A_MAP if model.of_maps else OF_REST if _is_of_rest(model) else use,
    )

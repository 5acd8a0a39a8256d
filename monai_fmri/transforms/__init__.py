"""Transforms for fMRI tensors shaped `(T, X, Y, Z)` or `(T, points)`. Each has a dictionary twin ending in `d`."""

from monai_fmri.transforms.block_frames import BlockFrames, BlockFramesd
from monai_fmri.transforms.connectivity import Connectivity, Connectivityd
from monai_fmri.transforms.crop_to_mask import CropToMask, CropToMaskd
from monai_fmri.transforms.event_window import EventWindow, EventWindowd, TrialFrames, TrialFramesd
from monai_fmri.transforms.load_bold import LoadBold, LoadBoldd, LoadMap, LoadMapd
from monai_fmri.transforms.loop_frames import LoopFrames, LoopFramesd
from monai_fmri.transforms.parcellate import Parcellate, Parcellated
from monai_fmri.transforms.resample_to_mask import ResampleToMask, ResampleToMaskd
from monai_fmri.transforms.sigmoid_normalize import SigmoidNormalize, SigmoidNormalized
from monai_fmri.transforms.standardize_voxels import StandardizeVoxels, StandardizeVoxelsd
from monai_fmri.transforms.temporal_window import (
    RandTemporalWindow,
    RandTemporalWindowd,
    TemporalWindow,
    TemporalWindowd,
)

__all__ = [
    "BlockFrames",
    "BlockFramesd",
    "Connectivity",
    "Connectivityd",
    "CropToMask",
    "CropToMaskd",
    "EventWindow",
    "EventWindowd",
    "LoadBold",
    "LoadBoldd",
    "LoadMap",
    "LoadMapd",
    "LoopFrames",
    "LoopFramesd",
    "Parcellate",
    "Parcellated",
    "RandTemporalWindow",
    "RandTemporalWindowd",
    "ResampleToMask",
    "ResampleToMaskd",
    "SigmoidNormalize",
    "SigmoidNormalized",
    "StandardizeVoxels",
    "StandardizeVoxelsd",
    "TemporalWindow",
    "TemporalWindowd",
    "TrialFrames",
    "TrialFramesd",
]

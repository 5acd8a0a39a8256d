"""What a stranger might add, each in one piece of code and one JSON entry."""

import math

from monai.transforms import MapTransform
from torch import nn
from torch.utils.data import get_worker_info

from monai_fmri.cohorts.records import Entry, Listing


class LinearEncoder(nn.Module):
    def __init__(self, shape, embedding_size=16):
        super().__init__()
        self.linear, self.embedding_size = nn.Linear(math.prod(shape), embedding_size), embedding_size

    def forward(self, frames):
        return self.linear(frames.flatten(1))


def list_flat_folder(root, selection, problems):
    scans = sorted(root.glob("*.nii.gz"))
    entries = [Entry(scan.name[:2], scan.name, [scan], events=root / f"{scan.name[:2]}.tsv") for scan in scans]
    return Listing(entries) if entries else None


class FailInWorkerd(MapTransform):
    def __call__(self, item):
        if get_worker_info():
            raise ValueError("failed in a worker")
        return item

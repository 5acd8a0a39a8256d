"""Refuse a cohort that holds one scan or map twice, under any names."""

import numpy as np

from monai_fmri.cohorts.records import Map, Run
from monai_fmri.data.signatures import WORTH_COMPARING, matches, share_noise
from monai_fmri.data.store import Store
from monai_fmri.errors import Problems

COMPARED_VOXELS = 512


def check_copied_runs(runs: list[Run], store: Store, problems: Problems, most: float = 0.0) -> list[tuple[str, str]]:
    """Returns the pairs of subjects who share a scan, if those are at most the share `most` of the runs."""

    def is_copy(*pair: int) -> bool:
        masks = [store.runs[run].mask(store.layout.grid) for run in pair]
        step = 1 + int((masks[0] & masks[1]).sum()) // COMPARED_VOXELS
        columns = [np.flatnonzero((masks[0] & masks[1])[mask])[::step] for mask in masks]
        return share_noise(*(store.runs[run].series()[:, own] for run, own in zip(pair, columns, strict=True)))

    first: dict[str, int] = {}
    original = {index: first.setdefault(scan.fingerprints[0], index) for index, scan in enumerate(store.scans)}
    signatures, altered = [scan.signature for scan in store.scans], set()
    for later, earlier in matches(signatures, signatures, WORTH_COMPARING):
        if earlier < later == original[later] and is_copy(earlier, later):
            original[later] = earlier
            altered.add(later)
    copies = {later: earlier for later, earlier in original.items() if later != earlier}
    pairs = [(runs[earlier].subject, runs[later].subject) for later, earlier in copies.items()]
    if len(pairs) > most * len(runs) or any(one == other for one, other in pairs):
        for later, earlier in copies.items():
            how = ", rounded, rescaled or trimmed" if later in altered else ""
            problems.add(
                f"{runs[earlier].entry.image[0]} and {runs[later].entry.image[0]} hold the same scan{how}.",
                runs[later].name,
            )
    return pairs


def check_copied_maps(runs: list[Run], store: Store, problems: Problems) -> None:
    def named(one: Map) -> str:
        return f"{one.header.files[0]} (frame {one.frame})" if one.header.n_frames > 1 else str(one.header.files[0])

    first: dict[str, Map] = {}
    for run, scan in zip(runs, store.scans, strict=True):
        for one, fingerprint in zip(run.maps, scan.fingerprints, strict=True):
            if (earlier := first.setdefault(fingerprint, one)) is not one:
                problems.add(f"{named(earlier)} and {named(one)} are the same map, listed twice. Keep one.")

"""Subject ids that look like one person: by their mean images, or by their names."""

import re
from collections import defaultdict
from itertools import combinations

import numpy as np

from monai_fmri.cohorts.records import Cohort
from monai_fmri.data.store import Store

FEWEST_SUBJECTS = 6
MOST_IDS = 4
SAMPLED_VOXELS = 4096
FEWEST_VOXELS = 100
ROWS_AT_ONCE = 512
# Two ids' anatomy must correlate this well, and by this much better than either's does with anyone else's.
ALIKE, MARGIN = 0.5, 0.3
VISIT = (
    r"[a-c]|r|pre|post|(re)?test|rescan|repeat|fu|follow_?up|bl|baseline|(ses|session|v|visit|t|tp|scan|day)[-_]?\d+"
)


def look_alikes(cohort: Cohort, store: Store) -> list[tuple[str, str, str]]:
    """Each pair of subjects, and the reason."""
    pairs = dict.fromkeys(alike_ids(cohort.subjects), "ids")
    pairs |= dict.fromkeys(_by_anatomy(cohort, store), "mean images")
    pairs |= dict.fromkeys(store.copies, "scans, which are the same")
    return [(*pair, reason) for pair, reason in sorted(pairs.items())]


def alike_ids(subjects: list[str]) -> list[tuple[str, str]]:
    """Ids that differ only in case, leading zeros or the mark of a visit, such as 07 and 07retest."""
    ids = defaultdict(list)
    for subject in subjects:
        stem = re.sub(rf"(?<=\d)[-_.]?({VISIT})$", "", subject.casefold())
        stem = base if (base := re.sub(r"[-_.]\d$", "", subject)) in subjects and base != subject else stem
        ids[re.sub(r"(?<!\d)0+(?=\d)", "", stem.casefold())].append(subject)
    return [pair for same in ids.values() if len(same) <= MOST_IDS for pair in combinations(same, 2)]


def _by_anatomy(cohort: Cohort, store: Store) -> list[tuple[str, str]]:
    """Mutual nearest neighbours that stand apart. A site or a diagnosis makes many subjects alike, not two or three."""
    subjects = cohort.subjects
    has_anatomy = store.layout.grid.kind != "parcels" and not cohort.holds_maps
    if (
        not has_anatomy
        or len(subjects) < FEWEST_SUBJECTS
        or (anatomy := _anatomy(cohort, store)).shape[1] < FEWEST_VOXELS
    ):
        return []
    most_others, near = min(max(len(subjects) // 5, 2), MOST_IDS) - 1, []
    for start in range(0, len(subjects), ROWS_AT_ONCE):
        for own, likeness in enumerate(anatomy[start : start + ROWS_AT_ONCE] @ anatomy.T, start):
            likeness[own] = -1
            order = np.argsort(-likeness)[: most_others + 1]
            stands_apart = (likeness[order[:-1]] > ALIKE) & (-np.diff(likeness[order]) > MARGIN)
            near.append(order[: np.flatnonzero(stands_apart).max(initial=-1) + 1].tolist())
    return [
        (subjects[one], subjects[other])
        for one, others in enumerate(near)
        for other in others
        if one < other and one in near[other]
    ]


def _anatomy(cohort: Cohort, store: Store) -> np.ndarray:
    """`(subjects, values)` of unit length: how the fine detail of each mean image departs from the cohort's."""
    grid, row_of = store.layout.grid, {subject: row for row, subject in enumerate(cohort.subjects)}
    common = np.ones(grid.shape, bool)
    for entry in store.runs:
        common &= entry.mask(grid)
    voxels = np.flatnonzero(common)
    starts = np.arange(0, len(voxels) - 1, max(2, len(voxels) // SAMPLED_VOXELS))
    details = np.zeros((len(row_of), len(starts)), np.float32)
    for run, entry in zip(cohort.runs, store.runs, strict=True):
        mean = entry.read("mean")[0][common[entry.mask(grid)]]
        # Steps between neighbouring voxels lose the smooth bias field that all scans of one coil share.
        details[row_of[run.subject]] += (mean[starts + 1] - mean[starts]) / max(np.abs(mean).mean(), 1e-30)
    details /= np.bincount([row_of[run.subject] for run in cohort.runs])[:, None]
    details -= details.mean(axis=0)
    details /= np.maximum(details.std(axis=0), 1e-30)
    return details / np.maximum(np.linalg.norm(details, axis=1, keepdims=True), 1e-30)

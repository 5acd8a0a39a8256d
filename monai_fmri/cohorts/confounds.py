"""Head motion and other nuisance series, from fMRIPrep, FSL, SPM and HCP."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from monai_fmri.errors import InputError
from monai_fmri.tables import Table, as_matrix, plain_name, read_rows, read_table

MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
STANDARD = (*MOTION, "white_matter", "csf")
EARLY_FMRIPREP = dict(zip(STANDARD, ("X", "Y", "Z", "RotX", "RotY", "RotZ", "WhiteMatter", "CSF"), strict=True))
KNOWN = (*STANDARD, *EARLY_FMRIPREP.values(), "framewise_displacement", "motion_flag")
HEAD_RADIUS_MM = 50
LARGEST_ROTATION = 0.5


@dataclass(frozen=True, eq=False)
class Confounds:
    """`series` holds the standard columns that a file has, in millimetres and radians; `faults`, why one is not.

    By frame: `flagged` by the user's `motion_flag`, `outliers` by fMRIPrep's own thresholds, and `steady`.
    """

    path: Path
    series: dict[str, np.ndarray]
    flagged: np.ndarray
    outliers: np.ndarray
    steady: np.ndarray
    faults: dict[str, str] = field(default_factory=dict)

    @property
    def motion(self) -> np.ndarray | None:
        return np.column_stack([self.series[name] for name in MOTION]) if set(MOTION) <= set(self.series) else None

    @property
    def displacement(self) -> np.ndarray | None:
        """Framewise displacement: summed absolute changes, with rotations as arcs on a 50 mm sphere."""
        if (motion := self.motion) is None:
            return self.series.get("framewise_displacement")
        change = np.abs(np.diff(motion, axis=0, prepend=motion[:1]))
        return change[:, :3].sum(axis=1) + HEAD_RADIUS_MM * change[:, 3:].sum(axis=1)

    def columns(self, names: list[str]) -> list[np.ndarray]:
        others = [name for name in names if name not in self.series]
        if others and not _is_table(self.path):
            raise InputError(f"{self.path}: holds only motion, and no `{others[0]}`. Check `confounds`.")
        table = read_table(self.path, known=KNOWN) if others else None
        return [_filled(table, name) if table and name in others else self.series[name] for name in names]


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in (".tsv", ".csv")


def read_confounds(path: Path, n_frames: int) -> Confounds:
    confounds = _from_table(read_table(path, known=KNOWN)) if _is_table(path) else _from_motion_file(path)
    if len(confounds.steady) != n_frames:
        raise InputError(
            f"{path}: {len(confounds.steady)} rows, but its run has {n_frames} frames. Trim both in the same way."
        )
    if (motion := confounds.motion) is not None and np.abs(motion[:, 3:]).max() > LARGEST_ROTATION:
        raise InputError(
            f"{path}: a rotation of {np.abs(motion[:, 3:]).max():.2g} radians is not head motion. Check the order "
            "and units of the columns."
        )
    return confounds


def _from_motion_file(path: Path) -> Confounds:
    """The three tools write the same six columns in different orders and units, so only the name tells."""
    name = path.name.lower()
    if not (name.endswith(".par") or "rp_" in name or "movement_regressors" in name):
        raise InputError(
            f"{path}: its name does not tell its column order. Keep the tool's name (FSL *.par, SPM rp_*.txt, HCP "
            f"Movement_Regressors.txt), or give a .tsv with columns {', '.join(MOTION)}."
        )
    motion = as_matrix(path, read_rows(path), 6)
    if np.isnan(motion).any():
        raise InputError(f"{path}: some motion parameters are missing. Estimate motion again.")
    if name.endswith(".par"):
        motion = motion[:, [3, 4, 5, 0, 1, 2]]
    elif "movement_regressors" in name:
        motion[:, 3:] = np.deg2rad(motion[:, 3:])
    never = np.zeros(len(motion), bool)
    return Confounds(path, dict(zip(MOTION, motion.T, strict=True)), never, never, ~never)


def _from_table(table: Table) -> Confounds:
    series, faults = {}, {}
    for name in (*STANDARD, "framewise_displacement"):
        try:
            if column := table.find(name, EARLY_FMRIPREP.get(name, name)):
                series[name] = _filled(table, column)
        except InputError as error:
            faults[name] = str(error)
    if any(name in series for name in MOTION):
        lacking = [name for name in MOTION if name not in series | faults]
        faults |= dict.fromkeys(
            lacking, f"{table.path}: no column {', '.join(lacking)}. All six motion parameters are needed."
        )

    def marked(*prefixes: str) -> np.ndarray:
        columns = [table.numbers(name) > 0 for name in table.columns if plain_name(name).startswith(prefixes)]
        return np.any([np.zeros(len(table.rows), bool), *columns], axis=0)

    if not (series or faults or table.find("motion_flag")):
        faults["motion_flag"] = f"{table.path}: no column `motion_flag`, nor {', '.join(MOTION)}. Name the columns so."
    steady = ~marked("non_steady_state", "nonsteadystate")
    return Confounds(table.path, series, marked("motion_flag"), marked("motion_outlier"), steady, faults)


def _filled(table: Table, name: str) -> np.ndarray:
    """fMRIPrep leaves the first row of a difference empty; any other gap is a fault."""
    values = table.numbers(name)
    is_difference = any(word in name.lower() for word in ("derivative", "displacement", "dvars", "rmsd"))
    if gaps := [row for row in np.flatnonzero(np.isnan(values)) if row or not is_difference]:
        raise InputError(f"{table.path}, line {table.lines[gaps[0]]}: `{name}` has no value. Fill it in.")
    if len(values) > 1 and np.isnan(values[0]):
        values[0] = 0 if "displacement" in name else values[1]
    return values

"""Head motion and other nuisance series, from fMRIPrep, FSL, SPM and HCP."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_fmri.cohorts.records import Run
from monai_fmri.cohorts.tables import Table, read_matrix, read_table
from monai_fmri.errors import InputError

MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
STANDARD = (*MOTION, "white_matter", "csf")
EARLY_FMRIPREP = dict(zip(STANDARD, ("X", "Y", "Z", "RotX", "RotY", "RotZ", "WhiteMatter", "CSF"), strict=True))
NILEARN_STRATEGIES = ("simple", "scrubbing", "compcor", "ica_aroma")
HEAD_RADIUS_MM = 50
LARGEST_ROTATION = 0.5


@dataclass(frozen=True)
class Confounds:
    """`series` holds the standard columns that a file has, in millimetres and radians."""

    series: dict[str, np.ndarray]
    flagged: np.ndarray
    steady: np.ndarray
    table: Table | None = None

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

    def column(self, name: str) -> np.ndarray:
        return self.series[name] if name in self.series or self.table is None else _filled(self.table, name)


def read_confounds(path: Path, n_frames: int) -> Confounds:
    confounds = _from_table(read_table(path)) if path.suffix.lower() in (".tsv", ".csv") else _from_motion_file(path)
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


def nilearn_confounds(run: Run, strategy: str) -> tuple[np.ndarray, np.ndarray]:
    """The series of one of nilearn's strategies, and which frames it keeps."""
    from nilearn.interfaces.fmriprep import load_confounds_strategy

    try:
        series, kept = load_confounds_strategy(str(run.entry.image[0]), denoise_strategy=strategy)
    except (ValueError, KeyError) as error:
        raise InputError(f"{run.entry.confounds}: nilearn cannot apply `{strategy}`: {error}") from error
    is_kept = np.ones(run.n_frames, bool) if kept is None else np.isin(np.arange(run.n_frames), kept)
    return np.nan_to_num(series.to_numpy(float)), is_kept


def censored_frames(run: Run, confounds: object) -> np.ndarray:
    """Which frames cleaning leaves out under this `confounds` setting: not yet steady, or scrubbed."""
    if run.entry.confounds is None:
        return np.zeros(run.n_frames, bool)
    censored = ~read_confounds(run.entry.confounds, run.n_frames).steady
    return censored | ~nilearn_confounds(run, "scrubbing")[1] if confounds == "scrubbing" else censored


def _from_motion_file(path: Path) -> Confounds:
    """The three tools write the same six columns in different orders and units, so only the name tells."""
    name = path.name.lower()
    if not (name.endswith(".par") or "rp_" in name or "movement_regressors" in name):
        raise InputError(
            f"{path}: its name does not tell its column order. Keep the tool's name (FSL *.par, SPM rp_*.txt, HCP "
            f"Movement_Regressors.txt), or give a .tsv with columns {', '.join(MOTION)}."
        )
    motion = read_matrix(path, 6)
    if np.isnan(motion).any():
        raise InputError(f"{path}: some motion parameters are missing. Estimate motion again.")
    if name.endswith(".par"):
        motion = motion[:, [3, 4, 5, 0, 1, 2]]
    elif "movement_regressors" in name:
        motion[:, 3:] = np.deg2rad(motion[:, 3:])
    return Confounds(dict(zip(MOTION, motion.T, strict=True)), np.zeros(len(motion), bool), np.ones(len(motion), bool))


def _from_table(table: Table) -> Confounds:
    found = {name: table.find(name, EARLY_FMRIPREP.get(name, name)) for name in (*STANDARD, "framewise_displacement")}
    series = {name: _filled(table, column) for name, column in found.items() if column}
    if any(name in series for name in MOTION):
        table.require(*(found[name] or name for name in MOTION), remedy="All six motion parameters are needed.")
    elif not series:
        table.require("motion_flag", remedy=f"Confounds need it, or columns {', '.join(MOTION)}.")

    def marked(*prefixes: str) -> np.ndarray:
        columns = [table.numbers(name) > 0 for name in table.columns if name.lower().startswith(prefixes)]
        return np.any([np.zeros(len(table.rows), bool), *columns], axis=0)

    flagged = marked("motion_outlier", "motion_flag")
    return Confounds(series, flagged, ~marked("non_steady_state", "nonsteadystate"), table)


def _filled(table: Table, name: str) -> np.ndarray:
    """fMRIPrep leaves the first row of a difference empty; any other gap is a fault."""
    values = table.numbers(name)
    is_difference = any(word in name.lower() for word in ("derivative", "displacement", "dvars", "rmsd"))
    if gaps := [row for row in np.flatnonzero(np.isnan(values)) if row or not is_difference]:
        raise InputError(f"{table.path}, line {table.lines[gaps[0]]}: `{name}` has no value. Fill it in.")
    if len(values) > 1 and np.isnan(values[0]):
        values[0] = 0 if "displacement" in name else values[1]
    return values

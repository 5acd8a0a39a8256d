"""Every public folder is read, with simulated images where it has none, or refused with its true cause."""

import csv
from collections import Counter

import numpy as np
import pytest
from bids import BIDSLayout

from monai_fmri.cohorts.confounds import read_confounds
from monai_fmri.cohorts.events import EventRules
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.trials import cut_trials
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.errors import InputError
from tests.studies import SHARED, needs_public_data, tables, with_simulated_images

pytestmark = needs_public_data
TYPES = ["AX", "AY", "BX", "BY"]


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("axcpt_dmcc", "no images"),
        ("axcpt_dpx", "no images"),
        ("hcp_evs", "no image"),
        ("motion", "not a BIDS"),
        ("bids_layouts/ds002", "file is empty"),
        ("bids_layouts/ds007", "file is empty"),
        ("bids_layouts/ds107", "file is empty"),
        ("bids_layouts/ds000117", "label_column"),
        ("bids_layouts/ds000001-fmriprep", "no events file.*raw_dir"),
        ("bids_layouts/ds210", "echo-1, echo-2, echo-3"),
        ("bids_layouts/eyetracking_fmri", "only resting-state"),
        ("bids_layouts/genetics_ukbb", "no column `trial_type`"),
        ("bids_layouts/synthetic", "truncated"),
        ("bids_layouts/volume_timing", "only resting-state"),
    ],
)
def test_folders_as_they_are(name, cause):
    with pytest.raises(InputError, match=cause):
        load_cohort(SHARED / name)


@pytest.mark.parametrize(
    ("name", "seconds", "column", "n_runs"),
    [
        ("ds002", 2, "trial_type", 12),
        ("ds007", 2, "trial_type", 12),
        ("ds107", 3, "trial_type", 4),
        ("ds000117", 2, "stim_type", 18),
        ("synthetic", 2.5, "trial_type", 8),
    ],
)
def test_layouts_agree_with_pybids(name, seconds, column, n_runs, tmp_path):
    folder = with_simulated_images(SHARED / "bids_layouts" / name, tmp_path / name, seconds)
    cohort = load_cohort(
        folder, events=EventRules(column, labelled=False), task="nback" if name == "synthetic" else None
    )
    layout = BIDSLayout(folder, validate=False)
    assert len(cohort.runs) == n_runs
    for run in cohort.runs:
        [raw] = [str(path) for path in folder.glob(f"sub-*/**/{run.name}_bold.nii*")]
        assert run.repetition_time == layout.get_metadata(raw)["RepetitionTime"]
        assert str(run.entry.events) == layout.get_nearest(
            raw, suffix="events", extension=".tsv", ignore_strict_entities=["suffix", "extension"]
        )
        assert {event.onset for event in run.events} == {
            float(row["onset"]) for row in rows_of(run.entry.events) if row["onset"] != "n/a"
        }


def test_irregular_volume_timing_is_named():
    with pytest.raises(InputError, match="clusteredST.*irregular"):
        load_cohort(SHARED / "bids_layouts/volume_timing", events=EventRules(labelled=False))


def test_the_localizer_has_twelve_blocks_at_the_sidecars_repetition_time():
    samples = cut_windows(load_cohort(SHARED / "localizer"))
    assert (len(samples.items), len(samples.classes), samples.timing.frame_interval) == (12, 6, 2.0)


@pytest.mark.parametrize("name", ["haxby_slice", "haxby_25mm"])
def test_haxby_has_96_blocks(name):
    assert list(cut_windows(load_cohort(SHARED / name)).counts().values()) == [12] * 8


@pytest.mark.parametrize(("name", "seconds", "subjects"), [("axcpt_dmcc", 1.2, 2), ("axcpt_dpx", 0.68, None)])
def test_both_real_trial_formats(name, seconds, subjects, tmp_path):
    folder = with_simulated_images(SHARED / name, tmp_path / name, seconds, subjects)
    cohort = load_cohort(folder, events=EventRules(conditions=TYPES, cue_and_probe=["cue", "probe"]))
    trials = cut_trials(cohort, trial_types=TYPES, cue_offsets=[0, 2, 4], probe_offsets=[0, 2, 4])
    starts = Counter(
        row["trial_type"] for table in tables(folder) for row in rows_of(table) if row.get("trial_id") != "probe"
    )
    if name == "axcpt_dpx":  # sub-s556 starts with a probe, and in sub-s599 three trials overlap in time.
        assert cohort.left_out["event", "a probe without its cue", "AX"] == 3
        starts -= Counter(AX=2, AY=1)
    assert trials.counts() == {kind: starts[kind] for kind in TYPES}


def test_displacement_matches_fmripreps_own():
    [path] = (SHARED / "motion/fmriprep_1.3").iterdir()
    rows = rows_of(path)
    confounds = read_confounds(path, len(rows))
    np.testing.assert_allclose(
        confounds.displacement[1:], [float(row["framewise_displacement"]) for row in rows[1:]], atol=1e-4
    )
    assert not confounds.steady[0] and confounds.steady[1:].all()
    assert 0.01 < read_confounds(SHARED / "motion/haxby_mcflirt/run-01.par", 121).displacement.mean() < 0.3

"""FSL's and AFNI's timing files can look alike. Each is read as what it is, or refused."""

import numpy as np
import pytest

from monai_fmri.cohorts.load import load_cohort
from monai_fmri.errors import InputError
from tests.studies import save_image, save_table

AFNI, FSL = "20 60 100 120\n30 70 110\n", "30 10 1\n"


def timing_of_a(folder, a, b, ending=".txt", runs=(1, 2)):
    for name, text in (("a", a), ("b", b)):
        (folder / f"{name}{ending}").write_text(text)
    noise = np.random.default_rng(0).normal(1000, 10, (2, 3, 3, 3, 95)).astype(np.float32)
    rows = [("01", run, save_image(folder / f"{run}.nii", noise[run - 1]), f"*{ending}") for run in runs]
    cohort = load_cohort(None, data_list=save_table(folder / "runs.tsv", ["subject", "run", "image", "events"], rows))
    found = sorted(cohort.runs, key=lambda run: run.name)
    return [[(event.onset, event.duration) for event in run.events if event.label == "a"] for run in found]


@pytest.mark.parametrize(
    ("a", "options", "onsets"),
    [
        ("10 90\n50 130\n", {}, [[10, 90], [50, 130]]),
        ("10\n50\n", {}, [[10], [50]]),
        ("10 50 -1 -1\n30 70 110 130\n", {}, [[10, 50], [30, 70, 110, 130]]),
        ("50 10 90\n70 30 110\n", {"ending": ".1D"}, [[10, 50, 90], [30, 70, 110]]),
        ("10 50 90\n12 52 92\n", {"runs": (2, 1)}, [[10, 50, 90], [12, 52, 92]]),
    ],
)
def test_each_run_gets_its_row_of_an_afni_file(a, options, onsets, tmp_path):
    assert timing_of_a(tmp_path, a, AFNI, **options) == [[(onset, 0) for onset in run] for run in onsets]


def test_a_rising_row_among_fsl_files_is_fsls(tmp_path):
    assert timing_of_a(tmp_path, "1 2 3.5\n", FSL, runs=(1,)) == [[(1, 2)]]
    assert timing_of_a(tmp_path, "4 10\n6 12\n", FSL) == [[(4, 10), (6, 12)]] * 2


@pytest.mark.parametrize(
    ("a", "b", "ending", "cause"),
    [
        ("10 90\n50 130\n", "50 130\n10 90\n", ".txt", "may be FSL's"),
        ("10 50 90\n30 70 110\n12 52 92\n", AFNI, ".txt", "each of 3 runs, but it is named by 2 listed"),
        ("10\n90\n120\n200\n", AFNI, ".1D", "onsets from the start of each"),
    ],
)
def test_what_fits_both_tools_or_other_runs_is_refused(a, b, ending, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        timing_of_a(tmp_path, a, b, ending)

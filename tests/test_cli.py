import sys

import pytest

from monai_fmri.cli import main
from monai_fmri.cohorts.load import load_cohort
from tests.studies import call


def test_help_imports_nothing_heavy():
    code = "import sys, monai_fmri.cli; monai_fmri.cli._parser(); print({'numpy', 'torch'} & set(sys.modules))"
    assert call([sys.executable, "-c", code]).stdout.strip() == "set()"


def test_bundles_are_copied_and_edits_are_never_lost(tmp_path):
    main(["bundles", str(tmp_path)])
    assert sorted(path.parent.name for path in tmp_path.glob("*/paper.json")) == ["axcpt", "band", "band_transfer"]
    with pytest.raises(SystemExit, match="not empty"):
        main(["bundles", str(tmp_path)])


@pytest.mark.parametrize(("design", "n_runs"), [("blocks", 4), ("hcp", 28), ("axcpt", 2)])
def test_simulated_folders_are_read_and_called_simulated(design, n_runs, tmp_path, capsys):
    main(["simulate", str(tmp_path), "--design", design, "--subjects", "2", "--voxel_size", "30"])
    main(["datalist", str(tmp_path)])
    assert len(load_cohort(tmp_path).runs) == n_runs and "2 (simulated)" in capsys.readouterr().out


@pytest.mark.parametrize(("options", "cause"), [("--sites 2", "does not apply"), ("--subjects 0", "at least 1")])
def test_impossible_simulations(options, cause, tmp_path):
    with pytest.raises(SystemExit, match=cause):
        main(["simulate", str(tmp_path), *options.split()])


def test_a_list_made_by_hand_is_not_overwritten(clean_study, tmp_path):
    (tmp_path / "mine.json").write_text('{"training": []}')
    with pytest.raises(SystemExit, match="already there"):
        main(["datalist", str(clean_study), "--output", str(tmp_path / "mine.json")])

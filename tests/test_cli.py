import json
import re
import sys

import pytest

from monai_fmri.cli import main
from monai_fmri.cohorts.load import load_cohort
from tests.studies import call, write_study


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


def test_run_takes_text_as_it_is_and_warns_of_nothing(tmp_path):
    write_study(tmp_path / "2024_01", classes=("%x", "a#b", "1"))
    settings = "--dataset_dir 2024_01 --output_dir=out#1 --paths voxel --smoothing 0 8 --conditions %x,a#b --overwrite"
    done = call([sys.executable, "-m", "monai_fmri", "run", "band", *settings.split()], cwd=tmp_path)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    assert json.loads((tmp_path / "out#1/metrics.json").read_text())["classes"] == ["%x", "a#b"]


def test_run_lists_a_configs_settings_and_names_a_mistake(capsys):
    main(["run", "axcpt", "--help"])
    assert re.search(r"--folds +Of cross-validation.*default: 5", listed := capsys.readouterr().out)
    assert "--window" not in listed
    for words, cause in (
        ("band --epoch 3", "Did you mean `epochs`"),
        ("bnad", "Choose from axcpt"),
        ("band --folds x", "whole"),
    ):
        with pytest.raises(SystemExit, match=cause):
            main(["run", *words.split()])

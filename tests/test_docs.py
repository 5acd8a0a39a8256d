"""The manual's commands and snippets, run page by page in this process."""

import re
import shlex
import sys

import fire
import monai.bundle
import nibabel as nib
import numpy as np
import pytest

from monai_fmri.cli import main
from monai_fmri.files import read_json
from tests.settings_page import PAGE, made
from tests.studies import BRAIN, ROOT, bold, save_image, save_table

BLOCK = re.compile(r"(<!-- not run: .*? -->\n)?```(sh|python)\n(.*?)```", re.DOTALL)
PAGES = [page for page in sorted((ROOT / "docs").glob("*.md")) if BLOCK.search(page.read_text())]


def commands_in(block):
    return [shlex.split(line) for line in block.replace("\\\n", " ").splitlines() if line and not line.startswith("#")]


def like_haxby(folder):
    events, labels = [(10, 20, "face"), (50, 20, "house")], ["rest"] * 4 + ["face"] * 8 + ["rest"] * 8 + ["house"] * 8
    scan = np.concatenate([bold(events, ["face", "house"], 36, 2.5, seed, 2) for seed in range(8)], axis=3)
    rows = [(label, run) for run in range(8) for label in labels + ["rest"] * 8]
    return {
        "scan": nib.load(save_image(folder / "bold.nii.gz", scan)),
        "frame_labels": save_table(folder / "labels.txt", ["labels", "chunks"], rows, " "),
        "region": str(save_image(folder / "mask.nii.gz", BRAIN.astype(np.uint8))),
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_runs(page, tmp_path, monkeypatch):
    (tmp_path / "bundles").symlink_to(ROOT / "bundles")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    names, reports = like_haxby(tmp_path) if page.stem == "haxby" else {}, 0
    for skipped, language, block in BLOCK.findall(page.read_text()):
        if skipped:
            continue
        if language == "python":
            exec(block, names)
        for words in commands_in(block) if language == "sh" else ():
            if words[0] == "monai-fmri":
                main(words[1:])
            else:
                assert words[:4] == ["python", "-m", "monai.bundle", "run"]
                fire.Fire(monai.bundle.run, words[4:])
                reports += 1
    assert len(list(tmp_path.glob("*/report.html")) + list(tmp_path.glob("runs/*/report.html"))) >= reports


@pytest.mark.parametrize("page", [*PAGES, ROOT / "README.md"], ids=lambda page: page.stem)
def test_even_commands_that_are_not_run_name_real_configs_and_settings(page):
    for _, language, block in BLOCK.findall(page.read_text()):
        for line in block.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if configs := re.findall(r"bundles/\w+/\w+\.json", line):
                known = {name for config in configs for name in read_json(ROOT / config)}
                assert set(re.findall(r" --(\w+)", line.partition("--config_file")[2])) <= known


def test_the_settings_page_is_what_the_settings_say():
    assert PAGE.read_text() == made(), "run `python -m tests.settings_page`"

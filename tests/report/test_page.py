import base64
import csv
import html
import json
import os
import re
import shutil

import pytest

from monai_fmri import api
from monai_fmri.cli import main
from monai_fmri.report import charts
from tests.studies import call, write_study

NAMES = ["1", "01", "NA", "None", "$x^$", "<b>", "顔", "%x", "a#b", "@y", "=1+1"]
MEASURE = """<script>addEventListener("load", () => {
  const {images, documentElement: page} = document.querySelector("iframe").contentDocument;
  const broken = [...images].filter(image => !image.naturalWidth).length;
  document.body.textContent = JSON.stringify({excess: page.scrollWidth - page.clientWidth, broken, n: images.length});
})</script>"""


def test_class_names_stay_text_everywhere(tmp_path, run):
    folder = write_study(tmp_path / "study", classes=NAMES, effect=3)
    result = run(folder, conditions=NAMES, epochs=1, explain=1)
    page = (result.output_dir / "report.html").read_text()
    figures = "".join(base64.b64decode(data).decode() for data in re.findall(r'svg\+xml;base64,([^"]+)', page))
    assert (
        result.metrics["classes"] == sorted(NAMES)
        and "<b>" not in page
        and "http" not in re.sub('base64,[^"]+', "", page)
    )
    for name in NAMES:
        assert f">{html.escape(name)}<" in page and f">{html.escape(name)}<" in figures
    with (result.output_dir / "predictions.tsv").open() as stream:
        assert {row["label"] for row in csv.DictReader(stream, delimiter="\t")} == {*NAMES[:-2], "'@y", "'=1+1"}
    assert set(result.predictions.label) == set(NAMES) and (result.output_dir / "maps/pattern_顔.nii.gz").exists()
    assert len(list(result.output_dir.glob("maps/pattern_*"))) == len(NAMES)
    main(["export", str(result.output_dir), str(tmp_path / "entry")])
    assert set(
        api.run(
            tmp_path / "entry/configs", "inference", dataset_dir=folder, output_dir=tmp_path / "out"
        ).predictions.label
    ) >= {*NAMES[:-1]}


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
@pytest.mark.parametrize(("name", "width"), [("decoder", 360), ("prognosis", 360), ("prognosis", 1200)])
def test_in_a_browser_nothing_overflows_and_every_picture_loads(name, width, request, tmp_path):
    page = (request.getfixturevalue(name).output_dir / "report.html").read_text()
    assert "Simulated data" in page
    (tmp_path / "frame.html").write_text(
        f'<meta charset="utf-8"><iframe width="{width}" srcdoc="{html.escape(page)}"></iframe>{MEASURE}'
    )
    quiet = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    quiet += " disable-component-update disable-sync dump-dom"
    flags = [f"--{flag}" for flag in quiet.split()] + ["--no-sandbox"] * (os.geteuid() == 0)
    done = call(["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "frame.html").as_uri()])
    measured = json.loads(re.search(r"<body>(\{.*\})", done.stdout)[1])
    assert measured["excess"] == 0 and measured["broken"] == 0 and measured["n"] > 8


def test_scores_that_differ_only_by_rounding_can_be_drawn():
    assert b"<svg" in charts.histogram([0.5, 0.5 + 1e-16], "Score", "Permutations", "A constant prediction.", 0.5).svg

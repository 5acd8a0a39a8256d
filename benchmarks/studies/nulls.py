"""How often each command claims a finding where there is none, and where one is planted."""

import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import nibabel as nib
import numpy as np
import pandas as pd

from benchmarks.studies.error_rates import in_parallel
from benchmarks.studies.null_cohorts import DESIGNS, GRID, NullCohort
from monai_fmri import api
from monai_fmri.images.nifti import write_image

COMMANDS = (
    "band",
    "axcpt",
    "band within subjects",
    "band evaluate",
    "axcpt evaluate",
    "band_transfer",
    "outcome",
    "band regions",
)
TESTS = ("p_value", "regions", "searchlight")
# Percent signal change, in a smooth pattern of its own.
PLANTED = {"band": 0.3, "axcpt": 0.4}
BRIEF = {"epochs": 2, "least_steps": 4, "explain": 0}
BRIEF_ENSEMBLE = {"epochs": 2, "ensemble_epochs": 2, "trials_per_subject": 4}


def _decoding(command, seed, effect, run, scratch):
    random, is_within = np.random.default_rng(seed), "within" in command
    subjects, runs = (5, 4) if is_within else (random.integers(10, 15), random.integers(1, 3))
    cohort = NullCohort(seed, random.choice(list(DESIGNS)), subjects, runs)
    data = cohort.write_decoding(f"{scratch}/data", effect)
    linear = {"paths": "voxel", "explain": 0}
    if is_within:
        return cohort, run("band", dataset_dir=data, within_subject=True, smoothing=[0, 12], **linear)
    if command == "band regions":
        x, y, _ = np.indices(GRID.shape) // 3
        write_image(Path(scratch, "regions.nii.gz"), (1 + 3 * x + y).astype(np.int16), GRID, simulated=True)
        local = {"regions": f"{scratch}/regions.nii.gz", "searchlight": 9, "permutations": 199, "smoothing": 0}
        return cohort, run("band", dataset_dir=data, folds=[3, 5][random.integers(2)], **local, **linear)
    if command == "band":
        paths = BRIEF if random.random() < 0.25 else linear
        return cohort, run("band", dataset_dir=data, folds=[None, 3, 5][random.integers(3)], **paths)
    if command == "band_transfer":
        source = run("band", dataset_dir=data, paths="attention", **BRIEF)
        return cohort, run("band_transfer", dataset_dir=data, model_dir=source.output_dir, **BRIEF)
    model = run("band", dataset_dir=data, **linear)
    return cohort, run("band", "evaluate", dataset_dir=data, model_dir=model.output_dir)


def _prognosis(command, seed, effect, run, scratch):
    random, is_split = np.random.default_rng(seed), "evaluate" in command
    cohort = NullCohort(seed, random.choice(["jittered", "slow"]), 60 if is_split else random.integers(32, 50), 1)
    data = cohort.write_prognosis(f"{scratch}/data", effect)
    settings = {"target": "better", "covariates": "age", "permutations": 199, "paths": "linear"}
    if command == "outcome":
        return cohort, run("outcome", dataset_dir=data, **settings)
    if not is_split:
        paths = BRIEF_ENSEMBLE | {"paths": "both", "folds": 3} if random.random() < 0.15 else {}
        return cohort, run("axcpt", dataset_dir=data, **settings | paths)
    # The model is trained where only the first half have an outcome, and evaluated on the others.
    Path(scratch, "half.tsv").write_text("\n".join(Path(data, "participants.tsv").read_text().splitlines()[:31]))
    model = run("axcpt", dataset_dir=data, participants=f"{scratch}/half.tsv", folds=2, **settings)
    return cohort, run("axcpt", "evaluate", dataset_dir=data, model_dir=model.output_dir, permutations=199)


def _least_corrected_p(folder):
    if not (folder / "regions.tsv").exists():
        return {}
    return {
        "regions": pd.read_csv(folder / "regions.tsv", sep="\t").p_corrected.min(),
        "searchlight": nib.load(folder / "maps/searchlight_p_corrected.nii.gz").get_fdata().min(),
    }


def one_draw(seed, planted=False, commands=COMMANDS):
    """For `band`, a claim is an interval above guessing with no warning; for `axcpt`, "better than chance"."""
    command = commands[seed % len(commands)]
    kind = "band" if "band" in command else "axcpt"
    with tempfile.TemporaryDirectory() as scratch, patch("matplotlib.figure.Figure.savefig"):

        def run(*bundle, **settings):
            return api.run(*bundle, cache_dir=scratch, output_dir=tempfile.mkdtemp(dir=scratch), **settings)

        draw = _prognosis if kind == "axcpt" else _decoding
        cohort, result = draw(command, seed, PLANTED[kind] * planted, run, scratch)
        metrics, local = result.metrics, _least_corrected_p(result.output_dir)
    if kind == "axcpt":
        above, claims = metrics["auc_ci"][0] > 0.5, "better than chance" in metrics["summary"]
        controls = list(metrics["control_p_values"])
    else:
        above = metrics["accuracy_ci"][0] > metrics["chance"]
        claims, controls = above and not metrics["warnings"], ["motion", "design", "coverage"]
    # Nested classes and stated durations are true confounds, so an alarm there is not false.
    controls = [
        name for name in controls if name in metrics["baselines"] and not {"nested", "durations"} & cohort.traits
    ]
    return {
        "command": command,
        "design": [cohort.design, *sorted(cohort.traits)],
        "claims": bool(claims),
        "above guessing": bool(above),
        "p_value": metrics.get("p_value"),
        **local,
        "controls": len(controls),
        "alarms": len(set(controls) & set(metrics["confounded_by"])),
    }


def rates(draws):
    tested = {name: [draw[name] <= 0.05 + 1e-6 for draw in draws if draw.get(name) is not None] for name in TESTS}
    return {
        "draws": len(draws),
        **{name: sum(draw[name] for draw in draws) for name in ("claims", "above guessing", "alarms", "controls")},
        **{f"{name} at most 0.05": f"{sum(own)} of {len(own)}" for name, own in tested.items() if own},
    }


def nulls(count=320, *commands):
    """`count` draws with no effect, and a fifth as many with a planted one."""
    results, commands = {}, commands or COMMANDS
    for name, planted, seeds in (("no effect", False, range(int(count))), ("planted", True, range(int(count) // 5))):
        draws = in_parallel(partial(one_draw, planted=planted, commands=commands), seeds)
        results[name] = {command: rates([one for one in draws if one["command"] == command]) for command in commands}
        results[name]["all"] = rates(draws)
    return results

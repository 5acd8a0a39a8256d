"""Time and memory of whole commands, on simulated data."""

import sys
import tempfile
from pathlib import Path

from benchmarks.commands import bundle_command, timed
from monai_fmri.cohorts.simulation.axcpt import simulate_axcpt
from monai_fmri.cohorts.simulation.blocks import simulate_blocks


def commands():
    """Each with its defaults, on the simulated default cohorts, from an empty cache."""
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)

        def tool(*arguments):
            results[f"monai-fmri {arguments[0]}"] = timed([sys.executable, "-m", "monai_fmri", *arguments])

        def bundle(name, config, **settings):
            folders = {"output_dir": root / f"{name}-{config}", "cache_dir": root}
            results[f"{name}/{config}.json"] = timed(bundle_command(name, config, **folders, **settings))

        tool("--help")
        tool("bundles", root / "bundles")
        tool("simulate", root / "new_axcpt", "--design", "axcpt", "--seed", "9")
        tool("simulate", root / "new_band", "--seed", "9")
        tool("datalist", root / "new_band")
        for name in ("band", "axcpt"):
            bundle(name, "train")
            for config in ("evaluate", "inference"):
                bundle(name, config, model_dir=root / f"{name}-train", dataset_dir=root / f"new_{name}")
        bundle("band_transfer", "train", model_dir=root / "band-train")
        tool("export", root / "band-train", root / "entry")
    return results


def memory():
    """Peak memory at ten times the subjects, at 6 mm, for one epoch."""
    results = {}
    for subjects in (12, 120):
        with tempfile.TemporaryDirectory() as scratch:
            root, size = Path(scratch), {"subjects": subjects, "runs": 1, "voxel_size": 6}
            blocks, trials = (
                simulate_blocks(root / "blocks", **size),
                simulate_axcpt(root / "trials", trials=16, **size),
            )
            jobs = {
                "band": {"dataset_dir": blocks},
                "band_transfer": {"dataset_dir": blocks, "model_dir": root / "band"},
                "axcpt": {
                    "dataset_dir": trials,
                    "target": "responder",
                    "folds": 3,
                    "ensemble_epochs": 1,
                    "trials_per_subject": 4,
                },
            }
            for name, settings in jobs.items():
                command = bundle_command(name, output_dir=root / name, cache_dir=root, epochs=1, **settings)
                results[f"{name}, {subjects} subjects"] = timed(command)
    return results


def paper_sizes():
    """One fold of one epoch of the AX-CPT paper's model at 80×96×72, for eight subjects."""
    with tempfile.TemporaryDirectory() as scratch:
        data = simulate_axcpt(f"{scratch}/data", subjects=8, trials=6, shape=(80, 96, 72))
        brief = {"epochs": 1, "ensemble_epochs": 1, "repeats": 1, "folds": 4, "array_size": 5, "paper_tables": False}
        folders = {"dataset_dir": data, "output_dir": f"{scratch}/out", "cache_dir": scratch}
        return timed(bundle_command("axcpt", "train paper", target="responder", **folders, **brief))


def listing():
    """`monai-fmri datalist` on folders of two runs a subject, with events, sidecars and confounds."""
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        one = simulate_blocks(f"{scratch}/one", subjects=1, voxel_size=30)
        for subjects in (100, 1000):
            for number in range(subjects):
                (folder := Path(scratch, str(subjects), f"sub-{number}", "func")).mkdir(parents=True)
                for path in one.glob("sub-01/func/*"):
                    (folder / path.name.replace("sub-01", f"sub-{number}")).hardlink_to(path)
            results[subjects] = timed([sys.executable, "-m", "monai_fmri", "datalist", Path(scratch, str(subjects))])
    return results

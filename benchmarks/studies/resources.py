"""Time and memory of whole commands, on simulated data."""

import sys
import tempfile
from pathlib import Path

from benchmarks.commands import bundle_command, timed
from benchmarks.studies.interfaces import write_atlas
from monai_fmri.cohorts.simulation.axcpt import simulate_axcpt
from monai_fmri.cohorts.simulation.blocks import simulate_blocks
from monai_fmri.cohorts.simulation.brain import Brain

SIZES = {
    "small": {"blocks": {"subjects": 20}, "axcpt": {"subjects": 40}},
    "tenfold": {"blocks": {"subjects": 200}, "axcpt": {"subjects": 400}},
    "large": {"blocks": {"subjects": 32, "runs": 1, "voxel_size": 2.5}, "axcpt": {"subjects": 40, "voxel_size": 3.5}},
}


def commands(size="small"):
    """Each with its defaults. Training, and evaluation on as many new subjects, start from an empty cache."""
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)

        def tool(*arguments, name=""):
            results[f"monai-fmri {arguments[0]}{name}"] = timed([sys.executable, "-m", "monai_fmri", *arguments])

        def bundle(name, config, variant="", **settings):
            folders = {"output_dir": root / f"{name}-{config}{variant}", "cache_dir": root}
            results[f"{name}/{config}.json{variant}"] = timed(bundle_command(name, config, **folders, **settings))

        tool("--help")
        tool("bundles", root / "bundles")
        for name, design, target in (("band", "blocks", {}), ("axcpt", "axcpt", {"target": "responder"})):
            options = [part for key, value in SIZES[size][design].items() for part in (f"--{key}", value)]
            for seed, cohort in enumerate(("old", "new"), 8):
                tool("simulate", root / cohort / name, "--design", design, "--seed", seed, *options, name=f" {design}")
            bundle(name, "train", dataset_dir=root / "old" / name, **target)
            for config in ("evaluate", "inference"):
                bundle(name, config, model_dir=root / f"{name}-train", dataset_dir=root / "new" / name)
        bundle("band_transfer", "train", model_dir=root / "band-train", dataset_dir=root / "new/band")
        for config in ("evaluate", "inference"):
            bundle("band_transfer", config, model_dir=root / "band_transfer-train", dataset_dir=root / "new/band")
        bundle(
            "band", "inference", " sliding", model_dir=root / "band-train", dataset_dir=root / "new/band", sliding=True
        )
        bundle("outcome", "train", dataset_dir=root / "old/axcpt", target="responder")
        linear, atlas = (
            {"dataset_dir": root / "old/band", "paths": "linear"},
            write_atlas(root / "a.nii.gz", Brain(2), 30),
        )
        bundle("band", "train", " linear", **linear)
        tool(
            "run",
            "band",
            "--dataset_dir",
            root / "old/band",
            "--paths",
            "linear",
            "--cache_dir",
            root,
            "--output_dir",
            root / "r",
        )
        radius = 2 * SIZES[size]["blocks"].get("voxel_size", 12)
        options = {"regions": atlas, "parcellation": atlas, "searchlight": radius, "voxel_size": radius}
        for option, value in (options | {"save_estimates": True}).items():
            bundle("band", "train", f" linear {option}", **linear, **{option: value})
        tool("datalist", root / "new/band")
        tool("export", root / "band-train", root / "entry")
    return results


def overlays():
    """One epoch of each bundle's `paper.json`, and `multi_gpu_train.json` with two processes, with no data given."""
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        root, brief = Path(scratch), {"epochs": 1, "cache_dir": scratch}
        for overlay in ("paper", "multi_gpu_train"):
            own = {
                "band": {},
                "band_transfer": {"model_dir": root / overlay / "band"},
                "axcpt": {"ensemble_epochs": 1, "repeats": 1},
            }
            for name, settings in own.items():
                command = bundle_command(
                    name, f"train {overlay}", output_dir=root / overlay / name, **brief, **settings
                )
                if overlay != "paper":
                    command[1:1] = ["-m", "torch.distributed.run", "--nproc_per_node", "2"]
                results[f"{name}/{overlay}.json"] = timed(command)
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
        brief = {"epochs": 1, "ensemble_epochs": 1, "repeats": 1, "folds": 4, "paper_tables": False}
        brief |= {"array_index": 1, "array_size": 5}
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

import os
import shutil
from contextlib import nullcontext
from unittest.mock import patch

import pytest
import torch
from filelock import FileLock
from threadpoolctl import threadpool_limits

from monai_fmri import api
from monai_fmri.cohorts.simulation.axcpt import simulate_axcpt
from monai_fmri.cohorts.simulation.blocks import simulate_blocks
from tests.studies import ROOT, write_study


@pytest.fixture(scope="session", autouse=True)
def common_folder(tmp_path_factory):
    """One folder and one cache for all test workers, each of which keeps to one core."""
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    os.environ |= {
        "XDG_CACHE_HOME": str(folder / "cache"),
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
    }
    torch.set_num_threads(1)
    threadpool_limits(1)
    return folder


@pytest.fixture(scope="session")
def once(common_folder):
    """`once(name, make)` calls `make(folder)` in whichever worker asks first."""

    def build(name, make):
        with FileLock(common_folder / f"{name}.lock"):
            if not (common_folder / name).exists():
                make(common_folder / name)
        return common_folder / name

    return build


@pytest.fixture
def run(tmp_path_factory, request):
    def run_bundle(dataset_dir, bundle="band", config="train", **settings):
        settings.setdefault("output_dir", tmp_path_factory.mktemp("out"))
        # Rendering figures is a third of a small job, so it is left to the tests of the report and the manual.
        with nullcontext() if request.path.parent.name == "report" else patch("matplotlib.figure.Figure.savefig"):
            return api.run(bundle, config.split(), dataset_dir=dataset_dir, **settings)

    return run_bundle


@pytest.fixture
def decode(run):
    """The quickest whole experiment."""
    return lambda folder, **settings: run(folder, **{"paths": "voxel", "explain": 0, "smoothing": 0, **settings})


@pytest.fixture
def prognose(run):
    """The quickest whole prognosis, for `write_patients`."""
    defaults = {"target": "better", "paths": "linear", "permutations": 99}
    return lambda folder, **settings: run(folder, "axcpt", **defaults | settings)


@pytest.fixture(scope="session")
def clean_study(once):
    return once("clean_study", write_study)


@pytest.fixture
def study(clean_study, tmp_path):
    """Four subjects, each with one run of 46 frames: a copy to spoil."""
    return shutil.copytree(clean_study, tmp_path / "study")


@pytest.fixture(scope="session")
def blocks(once):
    return once("blocks", lambda folder: simulate_blocks(folder, subjects=12, runs=1, effect=3))


@pytest.fixture(scope="session")
def decoder(once, blocks):
    return api.Result(once("decoder", lambda folder: api.run("band", dataset_dir=blocks, output_dir=folder, epochs=8)))


@pytest.fixture(scope="session")
def patients(once):
    return once("patients", lambda folder: simulate_axcpt(folder, subjects=24, trials=24, effect=8, voxel_size=20))


@pytest.fixture(scope="session")
def prognosis(once, patients):
    settings = {
        "target": "responder",
        "covariates": "age",
        "folds": 3,
        "epochs": 12,
        "ensemble_epochs": 8,
        "trials_per_subject": 8,
        "abandon": False,
    }
    return api.Result(once("prognosis", lambda out: api.run("axcpt", dataset_dir=patients, output_dir=out, **settings)))

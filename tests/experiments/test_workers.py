"""Loader workers, which a GPU gets by default, and fits side by side: on the CPU."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import numpy as np
import pytest
import torch

from monai_fmri.cores import each_of, given_cores, in_processes, using_threads
from monai_fmri.process_group import Launch
from tests.studies import bundle_command, call, chances, write_patients

BRIEF = {"epochs": 2, "least_steps": 2, "explain": 0, "paths": "attention"}


def overlay(folder, transform):
    (folder / "overlay.json").write_text(
        json.dumps({"train::preprocessing::transforms": [transform | {"keys": "image"}]})
    )
    return f"train {folder / 'overlay'}"


def test_workers_change_no_prediction_even_with_random_transforms(clean_study, run, tmp_path):
    config = overlay(tmp_path, {"_target_": "RandGaussianNoised", "prob": 0.5}) + ".json"
    alone, helped = (run(clean_study, config=config, workers=workers, **BRIEF) for workers in (0, 2))
    np.testing.assert_array_equal(chances(helped), chances(alone))
    applied = [run(clean_study, config="inference", model_dir=alone.output_dir, workers=n) for n in (0, 2)]
    np.testing.assert_array_equal(*map(chances, applied))
    frozen = [
        run(clean_study, "band_transfer", model_dir=alone.output_dir, mode="frozen", workers=n, **BRIEF) for n in (0, 1)
    ]
    np.testing.assert_array_equal(*map(chances, frozen))


def test_workers_change_no_prognosis(prognose, tmp_path):
    root = write_patients(tmp_path, ["yes", "no"] * 6)
    brief = {"paths": "ensemble", "folds": 2, "epochs": 1, "ensemble_epochs": 1, "trials_per_subject": 2}
    np.testing.assert_array_equal(*(chances(prognose(root, workers=workers, **brief)) for workers in (0, 1)))
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_transform_that_raises_in_a_worker_ends_the_job(jobs, clean_study, tmp_path):
    config = overlay(tmp_path, {"_target_": "tests.extensions.FailInWorkerd"})
    done = call(
        bundle_command(
            "band", config, dataset_dir=clean_study, output_dir=tmp_path / "out", workers=2, jobs=jobs, **BRIEF
        )
    )
    assert done.returncode == 1 and "failed in a worker" in done.stderr


def test_sigterm_to_every_process_saves_each_fit_and_leaves_none_running(clean_study, run, tmp_path):
    settings, out = BRIEF | {"folds": 2, "epochs": 12, "patience": None}, tmp_path / "out"
    command = bundle_command("band", "train", dataset_dir=clean_study, output_dir=out, workers=1, jobs=2, **settings)
    job = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    try:
        while job.poll() is None and not any(out.glob("fits/*/scratch/*.pt")):
            time.sleep(0.002)
        os.killpg(job.pid, signal.SIGTERM)
        errors = job.communicate(timeout=60)[1]  # Returns only once no process holds the pipe.
    finally:
        with suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
    assert job.returncode == 143 and "Traceback" not in errors and any(out.glob("fits/*/scratch/*.pt"))
    resumed = run(clean_study, output_dir=out, **settings)
    np.testing.assert_array_equal(chances(resumed), chances(run(clean_study, **settings)))


TORCHRUN = {"WORLD_SIZE": "8", "RANK": "7", "LOCAL_RANK": "3", "LOCAL_WORLD_SIZE": "4"}
STEP = {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1", "SLURM_LOCALID": "0"}


def test_torchruns_ranks_come_before_slurms_tasks():
    assert Launch.of(TORCHRUN | STEP) == Launch(7, 8, 3, 4, is_torchrun=True)
    assert Launch.of(STEP) == Launch(1, 2, 0)
    assert Launch.of({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}) == Launch()


@pytest.mark.parametrize(
    ("threads", "variables", "expected"),
    [
        (64, {}, 56),
        (3, {"OMP_NUM_THREADS": "3"}, 3),
        (64, {"SLURM_CPUS_PER_TASK": "28"}, 28),
        (1, {"SLURM_CPUS_PER_TASK": "28", "OMP_NUM_THREADS": "1", **TORCHRUN}, 7),
    ],
)
def test_threads_follow_the_cores_that_were_given(threads, variables, expected, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 56)
    monkeypatch.setattr("torch.get_num_threads", lambda: threads)
    monkeypatch.setattr(os, "environ", variables)
    assert given_cores() == expected


@pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="fits are not forked here")
def test_the_last_fit_gets_the_cores_of_those_that_are_done(tmp_path):
    def work(number):
        meeting = threading.Barrier(2, timeout=0.2)
        for _ in range(100 * number):  # Two threads meet only once the other process has ended.
            with suppress(threading.BrokenBarrierError):
                each_of(lambda _: meeting.wait(), range(2))
                (tmp_path / "met").touch()
                return
            meeting.reset()

    with using_threads(2):
        in_processes(work, 2, 2)
    assert (tmp_path / "met").exists()

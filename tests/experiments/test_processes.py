"""Real processes on loopback: several ranks, several nodes, and jobs that are killed."""

import json
import os
import resource
import signal
import socket
import subprocess
import time

import numpy as np
import pytest
import torch

from monai_fmri import api
from tests.other_spaces import LABELS
from tests.studies import bundle_command, call, chances, load_image, save_image, write_study

TWO_RANKS = ("-m", "torch.distributed.run", "--nproc_per_node", "2", "--master_addr", "127.0.0.1")
BRIEF = {"epochs": 1, "explain": 0}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def two_ranks(bundle, configs, **settings):
    """As in a batch script that asked for no tasks."""
    command = bundle_command(bundle, f"{configs} multi_gpu_train", *TWO_RANKS, "--master_port", free_port(), **settings)
    done = call(command, env={"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"})
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Report: ") == 1
    return api.Result(settings["output_dir"])


def slurm_task(number, size=2):
    """The variables that `srun` gives one task on each of `size` nodes."""
    job = {"JOB_ID": 7, "STEP_ID": 0, "JOB_NODELIST": "localhost", "LOCALID": 0}
    task = dict.fromkeys(("NTASKS", "STEP_NUM_TASKS", "JOB_NUM_NODES"), size) | {"PROCID": number}
    return os.environ | {f"SLURM_{name}": str(value) for name, value in (job | task).items()}


def two_nodes(bundle, each=({}, {}), by_torchrun=True, **settings):
    """As under `srun`."""
    launcher = (
        "-m",
        "torch.distributed.run",
        "--nnodes",
        "2",
        "--master_addr",
        "127.0.0.1",
        "--master_port",
        free_port(),
    )
    commands = [
        bundle_command(
            bundle, "train multi_gpu_train", *(*launcher, "--node_rank", str(node)) * by_torchrun, **settings, **own
        )
        for node, own in enumerate(each)
    ]
    agents = [
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=slurm_task(node))
        for node, command in enumerate(commands)
    ]
    try:
        return [(agent.communicate(timeout=200)[0], agent.returncode) for agent in agents]
    finally:
        for agent in agents:
            agent.terminate()


def test_two_ranks_take_the_steps_of_one(clean_study, run, tmp_path):
    """With plain SGD, equal weights mean equal gradients. The network has no batch norm or dropout."""
    overlay = {
        "encoder_def": {"_target_": "tests.extensions.LinearEncoder", "shape": "$@store.layout.shape"},
        "temporal_def::dropout": 0.0,
        "optimizer": {"_target_": "torch.optim.SGD", "params": "$@stage.module.parameters()", "lr": 0.1},
    }
    (tmp_path / "plain.json").write_text(json.dumps(overlay))
    configs, settings = (
        f"train {tmp_path / 'plain'}",
        {"paths": "attention", "batch_size": 8, "least_steps": 3, "precision": "float32", **BRIEF},
    )
    alone = run(clean_study, config=configs, **settings)
    together = two_ranks(
        "band", configs, dataset_dir=clean_study, output_dir=tmp_path / "two", micro_batch=2, **settings
    )
    trust = "tests.extensions.LinearEncoder"
    weights = [api.load_model(result.output_dir, trust=trust).network.state_dict() for result in (alone, together)]
    torch.testing.assert_close(*weights, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("batch_size", [5, 64])
def test_sharded_evaluation_counts_each_sample_once(batch_size, decoder, blocks, tmp_path):
    """Five batches do not divide by two; a single batch leaves one rank with nothing."""
    settings = {
        "dataset_dir": blocks,
        "model_dir": decoder.output_dir,
        "output_dir": tmp_path,
        "batch_size": batch_size,
    }
    np.testing.assert_allclose(chances(two_ranks("band", "evaluate", **settings)), chances(decoder), atol=1e-5)


@pytest.mark.parametrize("bundle", ["band", "band_transfer", "axcpt"])
def test_two_nodes_finish_each_bundle(bundle, request, tmp_path):
    settings = {
        "dataset_dir": request.getfixturevalue("patients" if bundle == "axcpt" else "blocks"),
        "spread_fits": False,
    }
    if bundle == "axcpt":
        settings |= {
            "target": "responder",
            "folds": 2,
            "epochs": 1,
            "ensemble_epochs": 1,
            "trials_per_subject": 4,
            "abandon": False,
        }
    else:
        settings |= {"epochs": 6, "patience": 1, "least_steps": 1, "explain": 0}
    if bundle == "band_transfer":
        settings |= {"model_dir": request.getfixturevalue("decoder").output_dir, "mode": "frozen"}
    logs = two_nodes(
        bundle,
        by_torchrun=bundle != "band_transfer",
        output_dir=tmp_path / "out",
        cache_dir=tmp_path / "cache",
        **settings,
    )
    assert [code for _, code in logs] == [0, 0], logs
    assert ["Report: " in log for log, _ in logs] == [True, False]
    assert api.Result(tmp_path / "out").metrics["n_test"] == 24


def test_an_error_on_one_node_ends_both_with_that_error(clean_study, tmp_path):
    logs = two_nodes(
        "band",
        each=({"dataset_dir": clean_study}, {"dataset_dir": tmp_path / "unmounted"}),
        output_dir=tmp_path / "out",
    )
    assert all(code != 0 and "unmounted: no such folder" in log for log, code in logs), logs


def findings(result):
    maps = [load_image(path) for path in sorted(result.output_dir.glob("maps/searchlight*"))]
    tests = result.metrics["permutation_tests"], result.metrics["baselines"]["attention_path"]
    return [chances(result), *tests, (result.output_dir / "regions.tsv").read_text(), *maps]


def test_whole_fits_spread_over_ranks_cores_or_an_array_give_one_process_result(clean_study, run, tmp_path):
    local = {"regions": save_image(tmp_path / "cubes.nii.gz", LABELS), "searchlight": 4, "permutations": 49}
    settings = {"folds": 2, "least_steps": 2, "abandon": False, **local, **BRIEF}
    expected = findings(run(clean_study, **settings))
    spread = two_ranks("band", "train", dataset_dir=clean_study, output_dir=tmp_path / "ranks", **settings)
    np.testing.assert_equal(findings(spread), expected)
    forked = bundle_command("band", "train", dataset_dir=clean_study, output_dir=tmp_path / "jobs", jobs=2, **settings)
    assert call(forked, env={"OMP_NUM_THREADS": "2"}).returncode == 0
    np.testing.assert_equal(findings(api.Result(tmp_path / "jobs")), expected)
    for index in (1, 0):
        assert not (tmp_path / "array/metrics.json").exists()
        merged = run(clean_study, output_dir=tmp_path / "array", array_index=index, array_size=2, **settings)
    np.testing.assert_equal(findings(merged), expected)


def stop_when(command, has_come, how):
    job = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while job.poll() is None and not has_come():
        time.sleep(0.002)
    job.send_signal(how)
    return job.wait(60)


def test_a_job_that_is_killed_again_and_again_ends_as_an_unbroken_one(run, tmp_path):
    study, out, cache = write_study(tmp_path / "study", 12), tmp_path / "out", tmp_path / "cache"
    settings = {"folds": 2, "epochs": 4, "micro_batch": 8, "explain": 2, "abandon": False}
    command = bundle_command("band", "train", dataset_dir=study, output_dir=out, cache_dir=cache, **settings)
    first, second = (out / "fits" / f"repeat-0_fold-{fold}" for fold in (0, 1))
    checkpoint = second / "scratch/attention_path.pt"

    assert stop_when(command, lambda: any(cache.rglob("*.f16")), signal.SIGKILL) == -signal.SIGKILL
    assert stop_when(command, checkpoint.exists, signal.SIGKILL) == -signal.SIGKILL
    finished, saved = (first / "result.pt").stat().st_mtime_ns, checkpoint.read_bytes()

    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    full = call(command, preexec_fn=small_disk)
    assert full.returncode == 1 and "the disk is full" in full.stderr and "Traceback" not in full.stderr
    assert checkpoint.read_bytes() == saved

    # Told to stop as it resumes, it saves within the epoch.
    logs = set(out.rglob("events.out*"))
    assert (
        stop_when(command, lambda: set(out.rglob("events.out*")) - logs and not time.sleep(0.05), signal.SIGTERM) == 143
    )
    assert checkpoint.read_bytes() != saved
    assert stop_when(command, (out / "predictions.tsv").exists, signal.SIGKILL) == -signal.SIGKILL
    assert call(command).returncode == 0
    np.testing.assert_array_equal(chances(api.Result(out)), chances(unbroken := run(study, **settings)))
    torch.testing.assert_close(
        *(api.load_model(one).network.state_dict() for one in (out, unbroken.output_dir)), atol=0, rtol=0
    )
    assert (first / "result.pt").stat().st_mtime_ns == finished and not list(out.rglob("*.unfinished"))

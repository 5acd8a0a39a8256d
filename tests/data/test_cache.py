import ast
import errno
import os
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import pytest
import torch
from nilearn import signal

from monai_fmri.cohorts.load import load_cohort
from monai_fmri.data import cache, reading
from monai_fmri.data.prepare import prepare
from monai_fmri.errors import InputError, user_message
from monai_fmri.images import nifti
from monai_fmri.images.cleaning import percent_gain
from tests.studies import BRAIN, MOTION, add_confounds, head_motion, images, load_image, save_image, save_table


def first_run(folder, **settings):
    return prepare(load_cohort(folder), **settings).series(0).numpy()


def zscored(values):
    return values / values.std(axis=0)


def test_confounds_and_drift_are_removed_jointly_as_nilearn_does(study):
    add_confounds(study)
    raw = load_image(images(study)[0])[BRAIN].T.astype(float)
    expected = signal.clean(raw, confounds=head_motion(46), detrend=True, standardize=None)
    np.testing.assert_allclose(first_run(study), zscored(expected), atol=3e-3)
    np.testing.assert_allclose(first_run(study, scale="percent"), 100 * expected / raw.mean(axis=0), atol=3e-3)
    np.testing.assert_allclose(first_run(study, scale="none", confounds="none"), raw, atol=0.03)


def test_non_steady_frames_stay_out_of_the_statistics_and_in_their_place(study):
    data = load_image(images(study)[0])
    expected = zscored(signal.clean(data[BRAIN].T[2:].astype(float), detrend=True, standardize=None))
    data[..., :2] *= 3
    save_image(images(study)[0], data)
    rows = np.column_stack([head_motion(46), np.eye(46, 2)])
    path = study / "sub-01/func/sub-01_task-x_run-1_desc-confounds_timeseries.tsv"
    save_table(path, [*MOTION, "non_steady_state_outlier00", "non_steady_state_outlier01"], rows)
    series = first_run(study, confounds="none")
    np.testing.assert_allclose(series[2:], expected, atol=3e-3)
    assert not series[:2].any()


def test_one_strategy_serves_every_run_and_is_required_at_inference(study, clean_study, decode, run):
    add_confounds(study)
    trained = decode(study)
    with pytest.raises(InputError, match="no confounds trans_x.*new scans need them too"):
        run(clean_study, config="inference", model_dir=trained.output_dir)
    next(study.rglob("sub-02*timeseries.tsv")).unlink()
    with pytest.raises(InputError, match="sub-02.*One strategy serves every run"):
        decode(study)


def test_a_nilearn_strategy(study):
    names = [
        name + ending
        for name in [*MOTION, "csf", "white_matter"]
        for ending in ("", "_derivative1", "_power2", "_derivative1_power2")
    ]
    confounds = np.random.default_rng(0).normal(0, 0.01, (46, 33))
    raw = load_image(images(study)[0])[BRAIN].T.astype(float)
    for path in images(study):
        save_table(
            path.with_name(path.name.replace("bold.nii.gz", "desc-confounds_timeseries.tsv")),
            [*names, "cosine00"],
            confounds,
        )
        path.rename(path.with_name(path.name.replace("_bold", "_space-MNI152NLin2009cAsym_desc-preproc_bold")))
    used = [index for index, name in enumerate([*names, "cosine00"]) if not name.startswith(("csf_", "white_matter_"))]
    expected = signal.clean(raw, confounds=confounds[:, used], detrend=True, standardize=None)
    np.testing.assert_allclose(first_run(study, confounds="simple"), zscored(expected), atol=4e-3)


def test_each_source_is_read_once_and_again_when_it_or_a_setting_changes(study, monkeypatch):
    reads, read_chunks = [], reading.read_chunks
    monkeypatch.setattr(reading, "read_chunks", lambda header: reads.append(header) or read_chunks(header))
    before = first_run(study)
    first_run(study, scale="percent")
    assert len(reads) == 4
    path, stamp = images(study)[0], images(study)[0].stat()
    save_image(path, load_image(path)[..., ::-1])
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    np.testing.assert_allclose(first_run(study), before[::-1], atol=3e-3)
    assert len(reads) == 5
    first_run(study, voxel_size=8)
    assert len(reads) == 9


def test_a_full_disk_or_a_cut_entry_is_never_read(study, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected, folder = first_run(study), tmp_path / "cache"
    with monkeypatch.context() as patch, pytest.raises(OSError) as error:
        patch.setattr(os, "fsync", full)
        first_run(study, cache_dir=folder)
    assert "the disk is full" in user_message(error.value) and str(folder) in user_message(error.value)
    assert {path.suffix for path in folder.rglob("*") if path.is_file()} <= {".lock"}
    first_run(study, cache_dir=folder)
    for entry in folder.rglob("*.f16"):
        os.truncate(entry, 100)
    np.testing.assert_array_equal(first_run(study, cache_dir=folder), expected)


def test_two_jobs_share_a_cache(study, tmp_path):
    with ProcessPoolExecutor(2, get_context("fork")) as pool:
        stores = [
            job.result()
            for job in [pool.submit(prepare, load_cohort(study), cache_dir=tmp_path / "c") for _ in range(2)]
        ]
    for store in stores:
        np.testing.assert_array_equal(store.series(0), first_run(study))
    assert len(list((tmp_path / "c").rglob("*.f16"))) == 4


def test_air_round_an_unmasked_head_is_left_out(study):
    for seed, path in enumerate(images(study)):
        air = np.abs(np.random.default_rng(seed).normal(0, 15, (8, 9, 7, 46)))
        save_image(path, np.where(BRAIN[..., None], load_image(path), air))
    np.testing.assert_array_equal(prepare(load_cohort(study)).layout.mask, BRAIN)


@pytest.mark.parametrize("seed", range(3))
def test_voxels_that_start_late_or_turn_bad_read_the_same_in_chunks_of_any_size(study, monkeypatch, seed):
    random, data = np.random.default_rng(seed), load_image(images(study)[0])
    places, frames = random.permutation(np.argwhere(BRAIN))[:12], random.integers(1, 12, 12)
    for index, (place, frame) in enumerate(zip(map(tuple, places), frames, strict=True)):
        data[place][slice(frame) if index % 2 else -frame] = 0 if index % 2 else np.nan
    save_image(images(study)[0], data)
    monkeypatch.setattr(nifti, "CHUNK_BYTES", (1 + 2 * seed) * data[..., 0].nbytes)
    store, good = prepare(load_cohort(study), scale="none"), BRAIN & np.isfinite(data).all(axis=3)
    np.testing.assert_array_equal(store.layout.mask, good)
    np.testing.assert_allclose(store.series(0), data[good].T, atol=1)


@pytest.mark.parametrize("threads", [1, 3])
def test_packed_voxels_are_scattered_to_their_places_by_any_number_of_threads(clean_study, monkeypatch, threads):
    layout, packed = prepare(load_cohort(clean_study)).layout, torch.randn(2, 7, int(BRAIN.sum())).half()
    mask = np.random.default_rng(0).permutation(np.arange(BRAIN.size) < BRAIN.sum()).reshape(BRAIN.shape)
    layout, expected = (
        replace(layout, mask=mask, box=tuple(map(slice, (0, 0, 0), mask.shape))),
        np.zeros((2, 7, *mask.shape)),
    )
    expected[..., mask] = packed
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr("monai_fmri.spaces.base.CONVERTED_AT_ONCE", 1)
    np.testing.assert_array_equal(layout.unpack(packed), expected)


def test_a_run_read_while_another_thread_is_opening_it_is_still_scaled(clean_study, monkeypatch):
    expected, store = first_run(clean_study, scale="percent"), prepare(load_cohort(clean_study), scale="percent")
    store, meanwhile = replace(store, _columns={}), []

    def interrupted(*statistics):
        monkeypatch.undo()
        meanwhile.append(store.series(0))
        return percent_gain(*statistics)

    monkeypatch.setattr("monai_fmri.data.store.percent_gain", interrupted)
    np.testing.assert_array_equal([store.series(0), *meanwhile], [expected, expected])


def test_no_two_threads_parse_an_array_header_at_once(clean_study, monkeypatch):
    runs, parse, events = prepare(load_cohort(clean_study)).runs, ast.literal_eval, []

    def slowly(text):
        events.append("in")
        time.sleep(0.01)
        events.append("out")
        return parse(text)

    monkeypatch.setattr(ast, "literal_eval", slowly)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(cache.PreparedRun.is_whole, runs))
    assert events == ["in", "out"] * 4

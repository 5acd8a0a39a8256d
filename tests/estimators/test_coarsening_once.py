from dataclasses import replace

import pytest
import torch
from monai.transforms import Compose, RandGaussianNoised

from monai_fmri import api
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.samples import labels_of
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.data.datasets import SampleDataset
from monai_fmri.data.prepare import prepare
from monai_fmri.engines.hardware import choose_hardware
from monai_fmri.estimators import precomputed
from monai_fmri.estimators.base import Fit
from monai_fmri.networks.band import AttentionPath
from monai_fmri.networks.encoders import CompactEncoder
from monai_fmri.networks.temporal import TransformerHead
from monai_fmri.networks.trials import TrialNetwork
from monai_fmri.parts import Events, NetworkClassifier
from monai_fmri.transforms import SigmoidNormalized
from tests.studies import chances

NOISY = Compose([RandGaussianNoised("image")])


@pytest.fixture
def prepared(clean_study):
    cohort = load_cohort(clean_study)
    return cut_windows(cohort), prepare(cohort, scale="percent")


def batch_of(dataset):
    return torch.stack([dataset.unpacked(dataset[index]["image"]) for index in range(len(dataset))])


@pytest.mark.parametrize("dense", [False, True])
def test_a_stage_on_coarse_frames_gives_the_logits_of_whole_frames(prepared, tmp_path, dense):
    (samples, store), hardware = prepared, choose_hardware("cpu")
    encoder = CompactEncoder(store.layout.shape, max_voxels=50)
    path = AttentionPath(encoder, TransformerHead(64, samples.n_frames, 2)).eval()
    X, y, whole = Events(samples, store), labels_of(samples.items), SampleDataset(samples.items, store, dense=dense)
    fit = replace(Fit.plain(X, y), folder=tmp_path)
    coarse = batch_of(NetworkClassifier(path, hardware, None, Compose()).stage(X, y, fit).precomputed(whole))
    assert coarse.shape[2:] == (3, 4, 3)
    torch.testing.assert_close(path(coarse), path(batch_of(whole)))
    noisy = NetworkClassifier(path, hardware, None, Compose(), augmentation=NOISY)
    assert noisy.stage(X, y, fit).precomputed(whole).source is store


@pytest.mark.parametrize("dense", [False, True])
def test_coarse_trials_give_the_logits_of_whole_trials(prepared, dense):
    samples, store = prepared
    network = TrialNetwork(store.layout.shape, samples.n_frames, max_voxels=50).eval()
    whole = SampleDataset(samples.items, store, Compose([SigmoidNormalized("image")]), dense)
    coarse = batch_of(precomputed.coarsened(whole, network))
    assert coarse.shape[2:] == (3, 4, 3)
    torch.testing.assert_close(network(coarse), network(batch_of(whole)))
    assert precomputed.coarsened(whole.replaced(transform=NOISY), network).source is store


@pytest.mark.parametrize("second_stage", [None, {"epochs": 1}])
def test_a_model_trained_on_coarse_frames_predicts_whole_scans_alike(clean_study, run, tmp_path, second_stage):
    settings = {"max_voxels": 50, "epochs": 1, "paths": "attention", "dense": True, "second_stage": second_stage}
    trained = run(clean_study, explain=1, **settings)
    again = api.predict(trained.output_dir, clean_study, output_dir=tmp_path)
    held_out = again.predictions.subject.isin(trained.predictions.subject)
    assert chances(again)[held_out] == pytest.approx(chances(trained), abs=1e-4)


def test_prognosis_trains_on_coarse_trials_as_it_would_on_whole_ones(patients, run, monkeypatch):
    settings = {"target": "responder", "max_voxels": 200, "precision": "float32", "folds": 2, "permutations": 0}
    settings |= {"epochs": 1, "ensemble_epochs": 1, "trials_per_subject": 2, "paths": "ensemble", "array_size": 3}
    settings["array_index"] = 1

    def first_fit():
        [result] = run(patients, "axcpt", **settings).output_dir.glob("fits/*/result.pt")
        return torch.load(result)["logits"]["ensemble"].softmax(1)

    made, original = [], precomputed.CoarseTrials
    monkeypatch.setattr(precomputed, "CoarseTrials", lambda *given: made.append(1) or original(*given))
    coarse = first_fit()
    monkeypatch.setattr("monai_fmri.estimators.trial_ensemble.coarsened", lambda dataset, **_: dataset)
    assert made
    torch.testing.assert_close(coarse, first_fit(), atol=5e-3, rtol=0)

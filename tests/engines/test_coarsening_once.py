import pytest
import torch
from monai.transforms import Compose, RandGaussianNoised

from monai_fmri import api
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.data.datasets import SampleDataset
from monai_fmri.data.prepare import prepare
from monai_fmri.engines import coarse_trials
from monai_fmri.engines.hardware import choose_hardware
from monai_fmri.engines.stages import attention_stage
from monai_fmri.networks.band import AttentionPath
from monai_fmri.networks.encoders import CompactEncoder
from monai_fmri.networks.temporal import TransformerHead
from monai_fmri.networks.trials import TrialNetwork
from monai_fmri.transforms import SigmoidNormalized
from tests.studies import chances

NOISY = Compose([RandGaussianNoised("image")])


@pytest.fixture
def prepared(clean_study):
    cohort = load_cohort(clean_study)
    return cut_windows(cohort), prepare(cohort, scale="percent")


def batch_of(dataset):
    return torch.stack([dataset[index]["image"] for index in range(len(dataset))])


@pytest.mark.parametrize("dense", [False, True])
def test_a_stage_on_coarse_frames_gives_the_logits_of_whole_frames(prepared, tmp_path, dense):
    (samples, store), hardware = prepared, choose_hardware("cpu")
    encoder = CompactEncoder(store.layout.shape, max_voxels=50)
    path = AttentionPath(encoder, TransformerHead(64, samples.n_frames, 2)).eval()
    stage = attention_stage(path, store, samples.items, hardware, tmp_path, 2, [Compose()])
    coarse = batch_of(SampleDataset(samples.items, stage.source, dense=store.layout if dense else None))
    assert coarse.shape[2:] == (3, 4, 3)
    torch.testing.assert_close(path(coarse), path(batch_of(SampleDataset(samples.items, store, dense=store.layout))))
    for transforms in ([NOISY], [None, *NOISY.transforms]):
        assert attention_stage(path, store, samples.items, hardware, tmp_path, 2, transforms).source is store


@pytest.mark.parametrize("dense", [False, True])
def test_coarse_trials_give_the_logits_of_whole_trials(prepared, dense):
    samples, store = prepared
    network = TrialNetwork(store.layout.shape, samples.n_frames, max_voxels=50).eval()
    whole = SampleDataset(samples.items, store, Compose([SigmoidNormalized("image")]), store.layout if dense else None)
    coarse, expected = batch_of(coarse_trials.coarsened(whole, network)), batch_of(whole)
    assert coarse.shape[2:] == (3, 4, 3)
    torch.testing.assert_close(network(coarse), network(expected if dense else store.layout.unpack(expected)))
    assert coarse_trials.coarsened(whole.replaced(transform=NOISY), network).source is store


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

    def first_fit():
        [result] = run(patients, "axcpt", **settings).output_dir.glob("fits/*/result.pt")
        return torch.load(result)["probabilities"]["ensemble"]

    made, original = [], coarse_trials.CoarseTrials
    monkeypatch.setattr(coarse_trials, "CoarseTrials", lambda *given: made.append(1) or original(*given))
    coarse = first_fit()
    monkeypatch.setattr("monai_fmri.experiments.prognosis_fit.coarsened", lambda dataset, *_: dataset)
    assert made
    torch.testing.assert_close(coarse, first_fit(), atol=5e-3, rtol=0)

"""A network is stopped early only where it can earn no share."""

import numpy as np
import pytest
import torch

from monai_fmri.cohorts.simulation.blocks import simulate_blocks
from monai_fmri.estimators.calibration import blend_weight
from monai_fmri.estimators.rival import Rival
from tests.studies import chances, page_of


@pytest.mark.parametrize("seed", range(40))
def test_no_network_gets_a_share_beside_a_rival_that_cannot_be_beaten(seed):
    random = np.random.default_rng(seed)
    labels = torch.from_numpy(random.integers(3, size=random.integers(4, 40)))

    def logits(strength, noise):
        return torch.from_numpy(strength * np.eye(3)[labels] + noise * random.normal(size=(len(labels), 3))).float()

    rival = Rival(logits(random.uniform(2, 7), 1), labels, 0.95)
    shares = [
        blend_weight(rival.outputs, logits(strength, noise), labels) for strength in (4, 8, 30) for noise in (0, 2)
    ]
    assert rival.can_be_beaten() or not any(shares)


def test_an_abandoned_network_is_marked_is_no_baseline_and_changes_no_prediction(clean_study, run):
    quick, full = (run(clean_study, folds=2, epochs=2, explain=0, **own) for own in ({}, {"abandon": False}))
    np.testing.assert_array_equal(chances(quick), chances(full))
    assert "attention_path" in full.metrics["baselines"] and "attention_path" not in quick.metrics["baselines"]
    assert "stopped early or not" in page_of(quick) and "stopped early or not" not in page_of(full)
    applied = run(clean_study, config="inference", model_dir=quick.output_dir)
    np.testing.assert_array_equal(
        chances(applied), chances(run(clean_study, config="inference", model_dir=full.output_dir))
    )
    transfer = run(clean_study, "band_transfer", model_dir=quick.output_dir, epochs=1, explain=0)
    assert any("--abandon false" in warning for warning in transfer.metrics["warnings"])


def test_order_is_still_learned_beside_a_class_that_the_linear_path_tells(run, tmp_path):
    design = {"classes": ["same", "switch", "other"], "order_only": True, "duration": 16, "blocks": 5}
    study = simulate_blocks(tmp_path / "order", **design, runs=1, effect=6, voxel_size=16)
    metrics = run(study, abandon=True, explain=0).metrics
    assert metrics["accuracy"] >= 0.9 and 0.55 < metrics["baselines"]["voxel_path"]["accuracy"] < 0.8

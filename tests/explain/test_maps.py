import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from monai.visualize import GradCAM

from monai_fmri import api
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.simulation.blocks import simulate_blocks
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.data.prepare import prepare_for_model
from monai_fmri.explain.grad_cam import MapLayer, grad_cam, map_layer
from monai_fmri.networks.baselines import CNN3D
from tests.studies import images, save_image, save_table


def peak_of(path):
    image = nib.load(path)
    return nib.affines.apply_affine(image.affine, np.unravel_index(image.get_fdata().argmax(), image.shape)[:3])


@pytest.mark.parametrize(("orientation", "latency"), [("RAS", 2), ("LAS", 10)])
def test_maps_peak_in_the_planted_region_and_importance_at_the_planted_time(orientation, latency, tmp_path, run):
    design = {"subjects": 10, "runs": 1, "effect": 5, "duration": 14, "orientation": orientation, "latency": latency}
    folder = simulate_blocks(tmp_path / "study", **design)
    halves = np.broadcast_to(np.array([1, 2], np.int16)[:, None, None], (2, 2, 2))
    atlas = save_image(tmp_path / "halves.nii.gz", halves, nib.affines.from_matvec(200 * np.eye(3), [-100] * 3))
    save_table(tmp_path / "halves.tsv", ["index", "name"], [(1, "left"), (2, "right")])
    out = run(folder, epochs=8, atlas=atlas).output_dir
    peaks = pd.read_csv(out / "peaks.tsv", sep="\t").groupby(["map", "class"]).region.first()
    for name, centre in json.loads((folder / "simulation.json").read_text())["regions"].items():
        for kind in ("gradient_x_input", "pattern"):
            assert np.linalg.norm(peak_of(out / f"maps/{kind}_{name}.nii.gz") - centre) < 16
            assert peaks[kind, name] == ("left" if centre[0] < 0 else "right")
    written, given = nib.load(out / "maps/gradient_x_input_hand.nii.gz"), nib.load(images(folder)[0])
    assert written.shape == (*given.shape[:3], 10) and np.allclose(written.affine, given.affine)
    # A 2 s stimulus peaks 6 s after it starts.
    over_time = pd.read_csv(out / "importance_over_time.tsv", sep="\t").groupby("seconds").importance.mean()
    assert abs(over_time.idxmax() - (latency + 6)) <= 2


def test_random_weights_lose_the_planted_regions(decoder, blocks):
    model, cohort = api.load_model(decoder.output_dir), load_cohort(blocks)
    store, items = prepare_for_model(cohort, layout=model.layout, strategy=model.strategy), cut_windows(cohort).items
    path, layout, regions = (
        model.network.attention,
        model.layout,
        json.loads((blocks / "simulation.json").read_text())["regions"],
    )

    def hits():
        for label, name in enumerate(model.classes):
            own = [layout.unpack(store.frames(item.run, item.frames).float()) for item in items if item.label == label]
            evidence = grad_cam(path, torch.stack(own), label, map_layer(path, layout)).mean(dim=(0, 1)).numpy()
            peak = nib.affines.apply_affine(
                layout.grid.cropped(layout.box).affine, np.unravel_index(evidence.argmax(), evidence.shape)
            )
            yield np.linalg.norm(peak - regions[name]) < 16, evidence.max()

    trained, randomised = np.array(list(hits())), []
    torch.manual_seed(0)
    for _ in range(4):
        for module in path.modules():
            getattr(module, "reset_parameters", lambda: None)()
        path.encoder.focus.copy_(torch.rand_like(path.encoder.focus) * 2)
        randomised += hits()
    assert trained[:, 0].all()
    assert (
        np.mean([hit for hit, _ in randomised]) < 0.5
        and max(size for _, size in randomised) < 0.2 * trained[:, 1].min()
    )


def test_before_a_global_average_it_is_monais_grad_cam():
    torch.manual_seed(0)
    network, window = CNN3D(4, 2, 8).eval(), torch.randn(1, 4, 24, 24, 24)
    with torch.no_grad():  # Opposite logits, so that a class's logit is its margin.
        network.classifier[-1].weight[1], network.classifier[-1].bias[:] = -network.classifier[-1].weight[0], 0
    ours = torch.stack([grad_cam(network, window, label, MapLayer("blocks.3", 8, 0)).relu() for label in (0, 1)])
    theirs = torch.stack([GradCAM(network, "blocks.3").compute_map(window, class_idx=label) for label in (0, 1)])
    assert ours.max() > 0
    torch.testing.assert_close(ours, theirs.detach(), atol=1e-7, rtol=1e-3)

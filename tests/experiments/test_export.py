import json
import shutil

import monai.bundle
import numpy as np
import pytest
import torch

from monai_fmri import api
from monai_fmri.cli import main
from tests.studies import chances

# What the zoo's schema, meta_schema_20240725, requires.
REQUIRED = "schema version monai_version pytorch_version numpy_version task description authors copyright"
OF_A_TENSOR = {
    "type": str,
    "format": str,
    "num_channels": int,
    "spatial_shape": list,
    "dtype": str,
    "value_range": list,
}


@pytest.mark.parametrize("bundle", ["band", "band_transfer", "axcpt"])
def test_an_export_is_a_working_zoo_entry(bundle, request, run, tmp_path):
    data, trained = map(
        request.getfixturevalue, ("patients", "prognosis") if bundle == "axcpt" else ("blocks", "decoder")
    )
    if bundle == "band_transfer":
        trained = run(data, bundle, model_dir=trained.output_dir, epochs=1, explain=0)
    main(["export", str(trained.output_dir), str(tmp_path / "draft"), "--authors", "$A <b>"])
    entry = shutil.move(tmp_path / "draft", tmp_path / "entry")
    files = {"config_file": str(entry / "configs/inference.json"), "meta_file": str(entry / "configs/metadata.json")}
    metadata = json.loads((entry / "configs/metadata.json").read_text())
    assert all(isinstance(metadata[key], str) for key in REQUIRED.split()) and metadata["required_packages_version"]
    for [tensor] in (side.values() for side in metadata["network_data_format"].values()):
        assert all(isinstance(tensor[key], kind) for key, kind in OF_A_TENSOR.items())
    assert "Apache License" in (entry / "LICENSE").read_text()
    card = (entry / "docs/README.md").read_text()
    assert f"{trained.metrics['accuracy_ci'][0]:.2f} to" in card and "simulated" in card and "<b>" not in card
    for path in (path for path in entry.rglob("*") if path.is_file()):
        assert not any(secret.encode() in path.read_bytes() for secret in ("sub-0", data.parent.name))

    for config, kind in (("inference", "infer"), ("evaluate", "infer"), ("train", "train")):
        workflow = monai.bundle.create_workflow(config_file=str(entry / f"configs/{config}.json"), workflow_type=kind)
        assert workflow.check_properties() == []
    monai.bundle.verify_net_in_out("network_def", device="cpu", **files)
    monai.bundle.ckpt_export("network_def", str(tmp_path / "model.ts"), str(entry / "models/model.pt"), **files)
    original = api.load_model(trained.output_dir)
    window = torch.rand(1, metadata["network_data_format"]["inputs"]["image"]["num_channels"], *original.layout.shape)
    for network in (
        monai.bundle.load("entry", bundle_dir=tmp_path, device="cpu"),
        torch.jit.load(tmp_path / "model.ts"),
    ):
        torch.testing.assert_close(network.eval()(window), original.network(window), atol=1e-4, rtol=1e-4)
    from_entry = run(data, entry / "configs", "inference")
    np.testing.assert_array_equal(
        chances(from_entry), chances(api.predict(original, data, output_dir=tmp_path / "out"))
    )
    if bundle == "band":
        tuned = run(data, entry / "configs", "train", epochs=1, explain=0, conditions=["hand", "faces"])
        assert tuned.metrics["classes"] == ["faces", "hand"] and "unchecked" in tuned.metrics["warnings"][0]
    with pytest.raises(SystemExit, match="not empty"):
        main(["export", str(trained.output_dir), str(entry)])

"""What a stored model accepts, builds and gives back."""

import json
import shutil
import sys

import monai.bundle
import numpy as np
import pandas as pd
import pytest
import torch

from monai_fmri import api
from monai_fmri.cli import main
from monai_fmri.errors import InputError
from tests.studies import (
    AFFINE,
    ROOT,
    chances,
    images,
    load_image,
    page_of,
    save_image,
    tables,
    write_patients,
    write_study,
)

MNI = "MNI152NLin2009cAsym"
BRIEF = {"epochs": 1, "least_steps": 1, "explain": 0, "paths": "attention"}


def in_space(root, space, subjects=1, **design):
    write_study(root, subjects, **design)
    for image in images(root) if space else ():
        image.rename(image.with_name(image.name.replace("_bold", f"_space-{space}_desc-preproc_bold")))
    return root


@pytest.fixture(scope="module")
def in_mni(once):
    def train(folder):
        api.run("band", dataset_dir=in_space(folder / "study", MNI, 4), output_dir=folder / "out", **BRIEF)

    return once("in_mni", train) / "out"


@pytest.mark.parametrize("command", [("band", "inference"), ("band", "evaluate"), ("band_transfer", "train")])
@pytest.mark.parametrize("space", ["T1w", "MNIPediatricAsym_cohort-2", "MNIInfant", "oblique"])
def test_scans_in_another_space_are_refused(command, space, in_mni, run, tmp_path):
    root = in_space(tmp_path, None if space == "oblique" else space, seed=1, runs=3)
    for image in images(root) if space == "oblique" else ():
        save_image(image, load_image(image), AFFINE + 0.4 * np.eye(4, k=1) * [0, 1, 0, 0])
    with pytest.raises(InputError, match=f"sub-01.*but the model is in space-{MNI}"):
        run(root, *command, model_dir=in_mni)


@pytest.mark.parametrize("space", ["MNI152NLin6Asym", None, MNI])
def test_mni_variants_and_unstated_spaces_pass_with_a_note(space, in_mni, run, tmp_path):
    result = run(in_space(tmp_path, space, seed=1), config="inference", model_dir=in_mni)
    assert ("are taken to be aligned" in page_of(result)) == (space != MNI)


def test_a_model_in_one_subjects_space_serves_only_that_subject(tmp_path, decode, run):
    model = decode(in_space(tmp_path / "old", "T1w", runs=3)).output_dir
    assert len(run(in_space(tmp_path / "same", "T1w", seed=1), config="inference", model_dir=model).predictions) == 4
    for name, space, subject in (("other", "T1w", "02"), ("template", MNI, "01")):
        with pytest.raises(InputError, match="own space"):
            run(in_space(tmp_path / name, space, [subject], seed=1), config="inference", model_dir=model)


def tampered(model, folder, change):
    shutil.copytree(model, folder)
    stored = torch.load(model / "model.pt")
    change(stored)
    torch.save(stored, folder / "model.pt")
    return folder


def test_a_model_file_imports_only_what_is_trusted(in_mni, tmp_path, monkeypatch):
    (tmp_path / "of_a_stranger.py").write_text("from monai.transforms import Identityd\nclass Step(Identityd): ...")
    monkeypatch.syspath_prepend(tmp_path)
    step = {"_target_": "of_a_stranger.Step", "keys": "image"}
    folder = tampered(in_mni, tmp_path / "model", lambda stored: stored["preprocessing"]["transforms"].append(step))
    with pytest.raises(InputError, match="needs `of_a_stranger.Step`.*`trust`"):
        api.load_model(folder)
    assert "of_a_stranger" not in sys.modules
    model = api.load_model(folder, trust="of_a_stranger.Step")
    assert len(api.predict(model, in_mni.parent / "study", output_dir=tmp_path / "a").predictions) == 16
    (tmp_path / "mine.json").write_text(json.dumps({"my_step": step}))
    settings = {"dataset_dir": in_mni.parent / "study", "model_dir": folder, "output_dir": tmp_path / "b"}
    assert len(api.run("band", ["inference", str(tmp_path / "mine")], **settings).predictions) == 16


@pytest.mark.parametrize(
    "name",
    ["SaveImaged", "monai.transforms.Lambdad", "monai.networks.nets.DenseNet121", "monai_fmri.transforms.LoadBoldd"],
)
def test_classes_that_read_write_or_download_are_not_built(name, in_mni, tmp_path):
    folder = tampered(
        in_mni, tmp_path / "m", lambda stored: stored["preprocessing"]["transforms"].append({"_target_": name})
    )
    with pytest.raises(InputError, match="listed as safe"):
        api.load_model(folder)


@pytest.mark.parametrize("argument", ["max_voxels", "_requires_", "_desc_"])
def test_a_models_text_is_never_evaluated(argument, in_mni, run, tmp_path):
    expression = f"$open({str(tmp_path / 'evaluated')!r}, 'w') and 8192"
    folder = tampered(
        in_mni, tmp_path / "m", lambda stored: stored["network"]["attention"]["encoder"].update({argument: expression})
    )
    with pytest.raises(InputError, match="a model holds no"):
        run(in_mni.parent / "study", "band_transfer", model_dir=folder, **BRIEF)
    with pytest.raises(SystemExit, match="a model holds no"):
        main(["export", str(folder), str(tmp_path / "entry")])
    assert not (tmp_path / "evaluated").exists()


def assert_the_loaded_network_is_the_model(trained, data, tmp_path):
    main(["export", str(trained.output_dir), str(tmp_path / "entry")])
    network, model = (
        monai.bundle.load("entry", bundle_dir=tmp_path, device="cpu").eval(),
        api.load_model(tmp_path / "entry"),
    )
    with torch.no_grad():
        direct = torch.cat([network(tensor[None]).exp() for _, tensor in api.network_inputs(model, data)])
    np.testing.assert_allclose(
        direct, chances(api.predict(trained.output_dir, data, output_dir=tmp_path / "p")), atol=1e-4
    )
    return network


@pytest.mark.parametrize("paths", ["linear", "ensemble", "both"])
def test_the_exported_prognosis_network_is_the_model_that_was_scored(paths, tmp_path, prognose):
    root = write_patients(tmp_path / "study", ["yes", "no"] * 6, lambda subject: 0.3 * (subject % 2))
    tables(root)[0].write_text(tables(root)[0].read_text().replace("BX", "other"))
    trained = prognose(root, paths=paths, folds=2, epochs=1, ensemble_epochs=1, trials_per_subject=2, abandon=False)
    if paths == "both":
        stored = torch.load(trained.output_dir / "model.pt")
        stored["state_dict"]["blend.weight"].fill_(0.4)
        torch.save(stored, trained.output_dir / "model.pt")
    network = assert_the_loaded_network_is_the_model(trained, root, tmp_path)
    assert bool(list(network.parameters())) == (paths != "linear")
    page, card = page_of(trained), (tmp_path / "entry/docs/README.md").read_text()
    assert "after the cue" not in page and ("fitted to all subjects" in page) == (paths != "ensemble")
    assert ("trained on 10 subjects and stopped on the other 2" in page) == (paths != "linear")
    assert ("12 subjects, 2 of which only chose the epoch" in card) == (paths != "linear")


def test_the_exported_network_of_a_rapid_design_is_the_model_that_was_scored(tmp_path, run):
    root = write_study(tmp_path / "study", blocks=8, duration=1, spacing=5)
    trained = run(root, epochs=1, least_steps=1, explain=0)
    assert api.load_model(trained.output_dir).recipe["estimates"]
    assert_the_loaded_network_is_the_model(trained, root, tmp_path)


class TestVersion1:
    """`tests/released` holds runs, entries and their predictions, made by 0.1.0 from these same simulated studies."""

    @pytest.fixture
    def released(self, tmp_path):
        return shutil.copytree(ROOT / "tests/released", tmp_path / "released")

    @pytest.mark.parametrize("form", ["band/run", "band/entry", "linear/run", "linear/entry", "ensemble/run"])
    def test_models_predict_as_they_did(self, form, released, tmp_path, run):
        design = {"subjects": 1, "seed": 1} if "band" in form else {"subjects": 2, "seed": 3}
        design |= {} if "band" in form else {"classes": ("AX", "BX"), "blocks": 3, "duration": 4}
        new, expected = (
            write_study(tmp_path / "new", **design),
            pd.read_csv((released / form).parent / "expected.tsv", sep="\t"),
        )
        main(["export", str(released / form), str(entry := released / "again")])
        if form.endswith("entry"):
            with pytest.raises(InputError, match="monai-fmri export OLD NEW"):
                run(new, released / form, "inference")
        for result in (
            api.predict(released / form, new, output_dir=tmp_path / "out"),
            run(new, entry / "configs", "inference"),
        ):
            np.testing.assert_allclose(chances(result), expected.filter(regex="^p_"), atol=1e-4)

    def test_a_run_still_knows_its_subjects_and_is_a_source(self, released, tmp_path, run):
        root, [split] = (
            write_study(tmp_path / "study", 5),
            json.loads((released / "band/run/splits.json").read_text())["splits"],
        )
        (root / "dataset_description.json").write_text('{"Name": "renamed"}')
        old = api.Result(released / "band/run")
        np.testing.assert_allclose(
            chances(run(root, config="evaluate", model_dir=old.output_dir)), chances(old), atol=1e-4
        )
        tuned = run(root, "band_transfer", model_dir=old.output_dir, **BRIEF)
        assert json.loads((tuned.output_dir / "splits.json").read_text())["splits"] == [split]

    def test_a_result_is_overwritten_without_the_users_files(self, released, tmp_path, decode):
        root, out = write_study(tmp_path / "study", 5), released / "band/run"
        for name in ("maps/pattern_mine.nii.gz", "table.tsv"):
            (out / name).write_text("mine")
        with pytest.raises(InputError, match="the release that made it"):
            decode(root, output_dir=out)
        decode(root, output_dir=out, overwrite=True, data_list=released / "list.json")
        assert [path.name for path in out.glob("maps/*")] == ["pattern_mine.nii.gz"]
        assert (out / "table.tsv").exists() and not (out / "peaks.tsv").exists()

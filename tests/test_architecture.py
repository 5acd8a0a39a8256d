import ast
import json
import re
import shutil

import pytest

from monai_fmri import api, parts
from monai_fmri.errors import InputError
from monai_fmri.experiments.settings import SETTINGS
from tests.studies import ROOT, images, tables

LAYERS = (
    "words errors files tables written tensor_files process_group cores images transforms spaces cohorts data features "
    "networks "
    "engines estimators targets evaluation explain report experiments parts api cli"
)
SOURCES = sorted((ROOT / "monai_fmri").rglob("*.py"))


def test_imports_point_only_upwards():
    rank = {name: position for position, name in enumerate([*LAYERS.split(), "__main__"])}
    for path in (ROOT / "monai_fmri").rglob("*.py"):
        own = path.relative_to(ROOT / "monai_fmri").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            names = (
                [node.module]
                if isinstance(node, ast.ImportFrom)
                else [a.name for a in node.names]
                if isinstance(node, ast.Import)
                else []
            )
            for used in (name.split(".")[1] for name in names if name.startswith("monai_fmri.")):
                assert rank[used] <= rank[own], f"{path} imports {used}"
            if own == "networks":  # They share only pure functions of tensors with the rest.
                ours = [name for name in names if name.startswith("monai_fmri.")]
                assert all(name.startswith(("monai_fmri.networks", "monai_fmri.images.connectivity")) for name in ours)


@pytest.mark.parametrize(
    "config", sorted((ROOT / "bundles").glob("*/*.json")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_no_setting_is_dead(config):
    source = "".join(
        path.read_text() for path in (ROOT / "monai_fmri/experiments").glob("*.py") if path.stem != "settings"
    )
    wiring = "".join(path.read_text() for path in config.parent.glob("*.json"))
    for name in SETTINGS.keys() & json.loads(config.read_text()).keys():
        assert re.search(rf"@{name}\b", wiring) or f'"{name}"' in source, name


def test_no_config_is_written_twice():
    texts = [path.read_text() for path in (ROOT / "bundles").glob("*/*") if not path.is_symlink()]
    assert len(set(texts)) == len(texts)


def test_configs_name_only_public_parts_and_the_manual_lists_those():
    configs = "".join(path.read_text() for path in (ROOT / "bundles").glob("*/*.json"))
    names = set(re.findall(r"monai_fmri\.([\w.]+)", configs))
    assert {name.partition(".")[0] for name in names} == {"parts", "networks", "transforms"}
    assert {name.removeprefix("parts.") for name in names if name.startswith("parts.")} <= set(parts.__all__)
    page = (ROOT / "docs/architecture.md").read_text().partition("## Public parts")[2].partition("\n## ")[0]
    assert set(re.findall(r"`(\w+)`", page)) == set(parts.__all__)


def test_only_experiments_and_json_are_untyped():
    for path in (path for path in SOURCES if path.parent.name != "experiments" and path.stem not in ("api", "files")):
        assert not re.search(r"\bAny\b|\bWiring\b", path.read_text()), path


def test_a_transfer_needs_its_source():
    with pytest.raises(InputError, match="set `model_dir`"):
        api.run("band_transfer")


def test_an_encoder_a_transform_and_a_source_are_each_one_json_entry(clean_study, tmp_path, run):
    for image, table in zip(images(clean_study), tables(clean_study), strict=True):
        shutil.copy(image, tmp_path / f"{image.name[4:6]}.nii.gz")
        shutil.copy(table, tmp_path / f"{image.name[4:6]}.tsv")
    entries = {
        "cohort::sources": [{"_target_": "tests.extensions.list_flat_folder", "_mode_": "callable"}],
        "encoder_def": {"_target_": "tests.extensions.LinearEncoder", "shape": "$@store.layout.shape"},
        "train::preprocessing::transforms": [{"_target_": "monai.transforms.RandGaussianNoised", "keys": "image"}],
    }
    result = run(tmp_path, epochs=3, paths="attention", **entries)
    assert result.metrics["accuracy"] >= 0.75
    assert (
        type(
            api.load_model(result.output_dir, trust="tests.extensions.LinearEncoder").network.attention.encoder
        ).__name__
        == "LinearEncoder"
    )

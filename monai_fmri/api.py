"""Run the bundles from Python, as in a notebook."""

import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from monai.bundle import create_workflow

from monai_fmri.errors import InputError, as_input_error
from monai_fmri.experiments.applying import new_scans
from monai_fmri.experiments.config_files import config_files
from monai_fmri.experiments.models import BUNDLE_OF_KIND, TrainedModel, load_model
from monai_fmri.experiments.network_inputs import network_inputs as inputs_of
from monai_fmri.experiments.one_image import Image, list_one_image
from monai_fmri.experiments.settings import LITERAL, Verbatim, refuse_unknown
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.files import read_json, read_text, resource
from monai_fmri.tables import Row, unescaped

__all__ = ["Result", "TrainedModel", "load_model", "network_inputs", "predict", "run"]


@dataclass(frozen=True)
class Result:
    """A finished run's folder."""

    output_dir: Path

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        return read_json(self.output_dir / "metrics.json")

    @property
    def predictions(self) -> pd.DataFrame:
        """The content of `predictions.tsv`, with ids and classes as text."""
        is_number = "\tpredicted_low\t" in read_text(self.output_dir / "predictions.tsv").partition("\n")[0]
        text = dict.fromkeys(("subject", "run", *([] if is_number else ["label", "predicted"])), str)
        table = pd.read_csv(self.output_dir / "predictions.tsv", sep="\t", dtype=text, keep_default_na=False)
        return table.assign(**{name: table[name].map(unescaped) for name in text if name in table})


def run(bundle: str | Path, config: str | Sequence[str] = "train", **settings: Any) -> Result:
    """Do what `python -m monai.bundle run` does, raising `InputError` for a mistake in the data or settings.

    Args:
        bundle: `band`, `band_transfer`, `axcpt`, `outcome`, or a folder of configs.
        config: A config's name without `.json`, or several, such as `["train", "paper"]`.
        **settings: As on the command line.
    """
    files = config_files(bundle, [config] if isinstance(config, str) else config)
    with as_input_error():
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "parsing config_file")
            # MONAI would take text that starts with % for a macro before `check_settings` could stop it.
            settings |= {name: Verbatim(settings[name]) for name in LITERAL if settings.get(name) is not None}
            workflow = create_workflow(config_file=list(map(str, files)), **settings)
        return Result(workflow.run()[0])


def predict(
    model: TrainedModel | str | Path,
    dataset_dir: str | Path | Image | None,
    *,
    events: pd.DataFrame | str | Path | None = None,
    confounds: pd.DataFrame | str | Path | None = None,
    subject: str | None = None,
    **settings: Any,
) -> Result:
    """Predict new scans with a finished run or an exported bundle.

    Args:
        model: Loaded, or its folder.
        dataset_dir: A folder; or one run or file of maps, as a path or a nibabel image.
        events: For one run, its table. A file in a BIDS folder has its own. With none, a decoder slides over the run.
        confounds: Likewise, for a model that was trained with any.
        subject: For one run, its id, by which the `participants` table is read.
        **settings: Those of `inference.json`.
    """
    model = model if isinstance(model, TrainedModel) else load_model(model, trust=settings.get("trust"))
    settings |= {"model_dir": model.source, "trust": list(model.trust)}
    data = Path(dataset_dir).expanduser() if isinstance(dataset_dir, str | Path) else dataset_dir
    if data is None or (isinstance(data, Path) and not data.is_file()):
        if events is not None or confounds is not None or subject:
            raise InputError(f"{data}: not a file, and `events`, `confounds` and `subject` are for one image.")
        return run(BUNDLE_OF_KIND[model.spec.kind], "inference", dataset_dir=dataset_dir, **settings)
    if not isinstance(data, Path | Image):
        raise InputError(
            f"a {type(data).__name__} has no place in the brain. Give a nibabel image, a file or a folder."
        )
    with tempfile.TemporaryDirectory() as scratch:
        listed = list_one_image(Path(scratch), model, data, events, confounds, subject)
        settings = {"cache_dir": scratch} | settings | {"data_list": listed}
        return run(BUNDLE_OF_KIND[model.spec.kind], "inference", **settings)


def network_inputs(
    model: TrainedModel, dataset_dir: str | Path | None, **settings: Any
) -> Iterator[tuple[Row, torch.Tensor]]:
    """Each case that `predict` would predict, and the tensor on which the model's bare network gives that prediction.

    The tensor is `(channels, X, Y, Z)`; an exported bundle's `metadata.json` names the channels.
    """
    folder = resource("bundles") / BUNDLE_OF_KIND[model.spec.kind]
    config = read_json(folder / "inference.json")
    for name in settings.keys() - config.keys():
        refuse_unknown(name, config)
    with as_input_error():
        wiring = Wiring(config | settings | {"dataset_dir": dataset_dir}, folder, {"model": model})
        new_scans(wiring)
        return inputs_of(model, wiring["features"])

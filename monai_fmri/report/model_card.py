"""The model card of an exported bundle."""

import re
from typing import Any

from monai_fmri.data.layout import Layout
from monai_fmri.data.strategy import Strategy
from monai_fmri.report import decoding, prognosis
from monai_fmri.report.page import interval, render

PROGNOSIS_NETWORK = (
    "Called directly, the network is the ensemble on one sigmoid-normalised trial of each type. The scores above are "
    "for `configs/inference.json`, which pools all of a subject's trials and adds the linear model."
)
DECODING_NETWORK = "Called directly, the network takes one cleaned window, `(batch, frames, X, Y, Z)`, in RAS order."


def _text(value: object) -> str:
    """Users' words stay words in Markdown."""
    return re.sub(r"([\\`*_\[\]<>|$#&~])", r"\\\1", " ".join(str(value).split()))


def model_card(
    recipe: dict[str, Any], metadata: dict[str, Any], metrics: dict[str, Any], cohort: dict[str, Any]
) -> str:
    is_prognosis, layout = recipe["kind"] == "prognosis", Layout.from_dict(recipe["layout"])
    scores = {
        title: interval(metrics[name], metrics[f"{name}_ci"])
        for name, title in prognosis.MEASURES.items()
        if f"{name}_ci" in metrics
    }
    for name, score in metrics["baselines"].items():
        title = (prognosis if is_prognosis else decoding).RIVALS[name]
        scores[f"{title}: accuracy"] = interval(score["accuracy"], score["accuracy_ci"])
    warnings = [prognosis.verdict(metrics, recipe["target"])] if is_prognosis else decoding.control_warnings(metrics)
    if not cohort["is_checked"]:
        warnings.append("It started from a model whose training subjects were not recorded, so overlap is unchecked.")
    return render(
        "model_card.md.jinja",
        text=_text,
        recipe=recipe,
        metadata=metadata,
        metrics=metrics,
        cohort=cohort,
        scores=scores,
        warnings=warnings,
        grid=layout.grid,
        n_voxels=layout.n_voxels,
        cleaning=Strategy(**recipe["cleaning"]).describe(),
        network=PROGNOSIS_NETWORK if is_prognosis else DECODING_NETWORK,
    )

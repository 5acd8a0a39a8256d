"""The model card of an exported bundle."""

import re
from dataclasses import dataclass
from typing import Any

from monai_fmri.cohorts.groups import LOOK_ALIKE
from monai_fmri.data.layout import Layout
from monai_fmri.data.strategy import Strategy
from monai_fmri.report import decoding, prognosis
from monai_fmri.report.page import interval, render

LINEAR_PARTS = {"decoding": "The voxel path", "prognosis": "The linear model"}
NETWORK_PARTS = {"decoding": "The attention path", "prognosis": "The trial networks and their ensemble"}


@dataclass(frozen=True)
class Training:
    """Who made the exported weights, and how they were scored. `share` is the networks' in the prediction."""

    n_members: int
    n_validated: int | None
    by_run: bool
    group: str
    is_refit: bool
    n_splits: int
    is_transfer: bool
    has_linear: bool
    share: float | None


def _text(value: object) -> str:
    """Users' words stay words in Markdown."""
    return re.sub(r"([\\`*_\[\]<>|$#&~])", r"\\\1", " ".join(str(value).split()))


def _fitting(kind: str, training: Training) -> list[str]:
    members = f"{training.n_members} {'runs of one subject' if training.by_run else 'subjects'}"
    lines = [f"{LINEAR_PARTS[kind]}: fitted to {members}"] if training.has_linear else []
    if training.share is not None:
        stopping = f"{training.n_validated or 'some'} of which only chose the epoch"
        start = ", starting from another model's encoder" if training.is_transfer else ""
        share = f"; share of the prediction {training.share:.2g}" if training.has_linear else ""
        lines.append(f"{NETWORK_PARTS[kind]}: {members}, {stopping}{start}{share}")
    return lines


def _scoring(training: Training) -> str:
    if training.is_refit:
        return "The scores are cross-validated. These weights are from one more fit, with no test set."
    if training.n_splits > 1:
        return f"The scores are the mean of {training.n_splits} splits. These weights are from the first."
    return "The scores are those of these weights."


def model_card(recipe: dict[str, Any], metadata: dict[str, Any], metrics: dict[str, Any], training: Training) -> str:
    is_prognosis, layout = recipe["kind"] == "prognosis", Layout.from_dict(recipe["layout"])
    scores = {
        title: interval(metrics[name], metrics[f"{name}_ci"])
        for name, title in prognosis.MEASURES.items()
        if f"{name}_ci" in metrics
    }
    for name, score in metrics["baselines"].items():
        title = (prognosis if is_prognosis else decoding).RIVALS[name]
        scores[f"{title}: accuracy"] = interval(score["accuracy"], score["accuracy_ci"])
    return render(
        "model_card.md.jinja",
        text=_text,
        recipe=recipe,
        metadata=metadata,
        metrics=metrics,
        fitting=_fitting(recipe["kind"], training),
        scoring=_scoring(training),
        group=training.group,
        scores=scores,
        # That warning names subjects.
        warnings=[f"{LOOK_ALIKE}." if text.startswith(LOOK_ALIKE) else text for text in metrics["warnings"]],
        grid=layout.grid,
        n_voxels=layout.n_voxels,
        cleaning=Strategy(**recipe["cleaning"]).describe(),
    )

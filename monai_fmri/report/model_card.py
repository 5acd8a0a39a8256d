"""The model card of an exported bundle."""

import re
from dataclasses import dataclass

from monai_fmri.cohorts.groups import LOOK_ALIKE
from monai_fmri.data.strategy import Strategy
from monai_fmri.files import Json
from monai_fmri.report.page import render
from monai_fmri.report.results import title_of
from monai_fmri.spaces.kinds import space_from_dict
from monai_fmri.targets.results import scores_from_json

LINEAR_PARTS = {"decoding": "The linear paths", "prognosis": "The linear model"}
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


def model_card(recipe: Json, metadata: Json, metrics: Json, training: Training, chain: str) -> str:
    """From the entry's and the run's JSON files. `chain` is the section on the network's input."""
    layout = space_from_dict(recipe["layout"])
    scores = {title_of(name): score for name, score in scores_from_json(metrics).items()}
    for name, stored in metrics["baselines"].items():
        measure = "accuracy" if recipe["classes"] else "r2"
        scores[f"{title_of(name)}: {title_of(measure)}"] = scores_from_json(stored)[measure]
    return render(
        "model_card.md.jinja",
        text=_text,
        recipe=recipe,
        metadata=metadata,
        metrics=metrics,
        fitting=_fitting("decoding" if recipe["kind"] == "decoding" else "prognosis", training),
        scoring=_scoring(training),
        group=training.group,
        scores={title: f"{score}" for title, score in scores.items()},
        # That warning names subjects.
        warnings=[f"{LOOK_ALIKE}." if text.startswith(LOOK_ALIKE) else text for text in metrics["warnings"]],
        layout=layout,
        cleaning=Strategy(**recipe["cleaning"]).describe(layout.grid.point),
        chain=chain,
    )

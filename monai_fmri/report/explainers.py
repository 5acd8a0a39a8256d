"""What a model looked at: gathered after each fit, and then written as maps, tables and sections."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np
import torch

from monai_fmri import process_group
from monai_fmri.estimators.base import HEADLINE, Estimator
from monai_fmri.estimators.blend import Blend
from monai_fmri.estimators.connectivity_ridge import ConnectivityRidge
from monai_fmri.estimators.discriminant import Discriminant
from monai_fmri.estimators.network_classifier import NetworkClassifier
from monai_fmri.estimators.outputs import as_scores
from monai_fmri.estimators.trial_ensemble import TrialEnsemble
from monai_fmri.evaluation.cases import Cases, Fold
from monai_fmri.evaluation.cross_validation import CrossValidation, Explanations
from monai_fmri.evaluation.nuisance import residuals
from monai_fmri.explain.decoding import class_means, explain_network, t_sne
from monai_fmri.explain.grad_cam import MapLayer, map_layer
from monai_fmri.explain.outcome_patterns import outcome_patterns
from monai_fmri.explain.regions import MapWriter
from monai_fmri.explain.trial_tables import paper_tables
from monai_fmri.features.events import Events
from monai_fmri.features.subjects import Subjects
from monai_fmri.images.atlases import Atlas
from monai_fmri.images.cleaning import orthonormal_basis
from monai_fmri.report import brains, charts
from monai_fmri.report.connections import connections_section
from monai_fmri.report.page import Picture, Section
from monai_fmri.report.trial_tables import paper_tables_section
from monai_fmri.tables import write_table
from monai_fmri.targets.predictions import Predictions
from monai_fmri.written import claim_file

EVENT_MAPS = {
    "grad_cam": "Grad-CAM: where the attention path found evidence for each class, averaged over held-out events that "
    "it classified correctly.",
    "gradient_x_input": "Gradient × input, using only gradients that stand out from their mean: where "
    "the attention path found evidence for each class, averaged over held-out events that it classified correctly.",
    "pattern": "Activation patterns of the voxel path: how each class differs from the average event in the training "
    "data. Unlike its weights, these can be read as activity.",
}
SHOWN_FOR = {
    "attention_path": ("grad_cam", "gradient_x_input", "importance", "attention", "embeddings"),
    "voxel_path": ("pattern", "frame_weights"),
    "connectivity_path": (),
}
UNITS = {
    "zscore": "standard deviations of the signal",
    "percent": "percent signal change",
    "none": "the scans' unit",
    "maps": "the maps' unit",
}
CONNECTIONS = "Patterns of the connectivity path: how each class differs from the average window in the training data."
OUTCOME_PATTERN = (
    "How {} goes with the held-out prediction, as a z value: red is higher in subjects {}. These patterns describe the "
    "model and are not corrected tests; without a predictive model they show noise."
)


@dataclass
class Explainer(ABC):
    """Peaks are named by `atlas`, a label image, and the table `atlas_labels`."""

    atlas: str | None = None
    atlas_labels: str | None = None

    @cached_property
    def regions(self) -> Atlas | None:
        return (
            Atlas.read(Path(self.atlas), Path(self.atlas_labels) if self.atlas_labels else None) if self.atlas else None
        )

    @abstractmethod
    def of_fit(
        self, cases: Cases, fold: Fold, estimator: Estimator, logits: dict[str, np.ndarray], is_final: bool
    ) -> Explanations:
        """Every process calls this."""

    @abstractmethod
    def sections(
        self, cases: Cases, result: CrossValidation, folder: Path, backdrop: brains.Backdrop
    ) -> list[Section]: ...


def _parts(estimator: Estimator) -> list[Estimator]:
    return estimator.parts if isinstance(estimator, Blend) else [estimator]


@dataclass
class EventExplainer(Explainer):
    """For `per_class` events in each fold. `map_frame`, from 1, is drawn. The network's frames are `stride` apart."""

    per_class: int = 24
    map_frame: int | None = None
    stride: int = 1

    def of_fit(
        self, cases: Cases, fold: Fold, estimator: Estimator, logits: dict[str, np.ndarray], is_final: bool
    ) -> Explanations:
        found: Explanations = {}
        for part in _parts(estimator) if self.per_class and process_group.is_lead() else ():
            if isinstance(part, Discriminant) and is_final:
                found["patterns"] = part.patterns(cast(Events, fold.X), fold.y)
                found["frame_weights"] = torch.tensor(part.frame_weights_)
            elif isinstance(part, ConnectivityRidge) and is_final:
                found["connections"] = part.patterns(cast(Events, fold.X), fold.y)
            elif isinstance(part, NetworkClassifier) and fold.split.repeat == 0 and logits:
                y = cases.y[fold.test]
                is_correct = logits.get(part.name, logits[HEADLINE]).argmax(axis=1) == y
                found |= explain_network(part, cast(Events, fold.X_test), y, is_correct, self.per_class)
                if layer := map_layer(part.path, fold.X.space):
                    found[f"layer/{layer.kind}"] = torch.tensor([layer.step, layer.first_centre])
        return found

    def sections(self, cases: Cases, result: CrossValidation, folder: Path, backdrop: brains.Backdrop) -> list[Section]:
        features, classes, simulated = cast(Events, cases.features), cases.classes, result.evaluation.simulated
        fits = [fit.explanations for fit in result.fits.values()]
        # Embeddings of different fits lie in different spaces, so the first fit's are shown.
        single = {name: values.numpy() for fit in reversed(fits) for name, values in fit.items()}
        interval = features.timing.frame_interval * self.stride
        seconds = features.timing.delay + interval * np.arange(features.samples.n_frames)
        maps = MapWriter(folder, features.space, self.regions, simulated)
        for key in (key for key in single if key.startswith("layer/")):
            layer = MapLayer("", int(single[key][0]), float(single[key][1]), key.removeprefix("layer/"))
            for label, evidence in class_means(fits, "evidence", len(classes)).items():
                frames = layer.on_box(evidence.clip(0), features.space)
                shown = (
                    min(self.map_frame, len(frames)) - 1
                    if self.map_frame
                    else frames.reshape(len(frames), -1).max(axis=1).argmax()
                )
                maps.add(layer.kind, classes[label], frames, int(shown), interval, "contribution to the class's logit")
        for name, pattern in zip(classes, single.get("patterns", ()), strict=False):
            maps.add("pattern", name, pattern[None], unit=UNITS[features.store.strategy.scale])
        over_time = {name: class_means(fits, name, len(classes)) for name in ("importance", "attention")}
        rows = [
            {"class": classes[label], "frame": frame + 1, "seconds": float(time)}
            | {name: means[label][frame] for name, means in over_time.items() if means}
            for label in over_time["importance"]
            for frame, time in enumerate(seconds)
        ]
        if len(seconds) > 1 and rows:
            write_table(claim_file(folder, "importance_over_time.tsv"), rows, simulated)
        # The files cover every part that was fitted, but the page only those that made a prediction.
        unused = {
            part for part in SHOWN_FOR if not any(fit.shares.get(part, not fit.shares) for fit in result.fits.values())
        }
        hidden = {name for part in unused for name in SHOWN_FOR[part]}
        shown_over_time = {name: {} if name in hidden else means for name, means in over_time.items()}
        pictures = _time_pictures(
            shown_over_time, {name: single[name] for name in single.keys() - hidden}, classes, seconds
        )
        introductions = {kind: text for kind, text in EVENT_MAPS.items() if kind not in hidden}
        blocks = brains.map_blocks(backdrop, maps.maps, introductions, maps.peaks())
        sections = [Section("What the model looked at", [pictures, *blocks] if pictures else blocks)]
        if "connections" in single:
            patterns = dict(zip(classes, single["connections"], strict=True))
            section = connections_section(folder, patterns, CONNECTIONS, features.regions, features.space, simulated)
            sections += [] if "connectivity_path" in unused else [section]
        return sections


def _time_pictures(
    over_time: dict[str, dict[int, np.ndarray]], single: dict[str, np.ndarray], classes: list[str], seconds: np.ndarray
) -> list[Picture]:
    axis, pictures = "Seconds after onset", []
    for name, y_label, caption in (
        ("importance", "Fall in the class's logit", "Importance of each frame: what blanking it costs."),
        ("attention", "Attention", "Attention of the pooling token, averaged over heads and layers."),
    ):
        if len(seconds) > 1 and (means := over_time[name]):
            pictures.append(charts.lines({classes[at]: (seconds, means[at]) for at in means}, axis, y_label, caption))
    if len(seconds) > 1 and "frame_weights" in single:
        caption = "The voxel path's weight for each frame."
        pictures.append(charts.lines({"": (seconds, single["frame_weights"])}, axis, "Weight", caption))
    if "embeddings" in single and (points := t_sne(single["embeddings"])) is not None:
        caption = "t-SNE of the final embeddings of held-out events, from the first fit."
        pictures.append(charts.scatter(points, single["embedded_labels"], classes, caption))
    return pictures


@dataclass
class OutcomeExplainer(Explainer):
    """With `paper_tables`, the ensemble is also trained by each of the `other_schemes`."""

    paper_tables: bool = False
    other_schemes: Sequence[str] = ()

    def of_fit(
        self, cases: Cases, fold: Fold, estimator: Estimator, logits: dict[str, np.ndarray], is_final: bool
    ) -> Explanations:
        ensemble = _parts(estimator)[-1]
        if self.paper_tables and isinstance(ensemble, TrialEnsemble) and len(fold.test) and len(cases.classes) == 2:
            return paper_tables(ensemble, fold, self.other_schemes)
        return {}

    def sections(self, cases: Cases, result: CrossValidation, folder: Path, backdrop: brains.Backdrop) -> list[Section]:
        subjects, predictions = cast(Subjects, cases.features).completed(), result.predictions
        folder_maps = MapWriter(folder, subjects.space, self.regions, result.evaluation.simulated)
        patterns, types = (
            outcome_patterns(subjects.vector, _held_out_scores(cases, predictions)),
            subjects.samples.classes,
        )
        of_responses, rest = np.split(patterns, [len(types) * subjects.space.box_mask.size], axis=1)
        towards, connections = cases.classes if len(cases.classes) > 2 else [""], {}
        for outcome, responses, others in zip(towards, of_responses, rest, strict=True):
            for name, pattern in zip(types, responses.reshape(len(types), *subjects.space.shape), strict=True):
                folder_maps.add("pattern", " ".join(filter(None, [name, outcome])), pattern[None], unit="z")
            if subjects.regions:
                connections[outcome or str(cases.target.labels.column)] = others[: subjects.regions.n_connections]
        direction = (
            "predicted to have that class"
            if len(cases.classes) > 2
            else f"predicted {cases.classes[1]}"
            if cases.classes
            else "predicted higher"
        )
        introductions = {"pattern": OUTCOME_PATTERN.format("each type's response", direction)}
        blocks = brains.map_blocks(
            backdrop, folder_maps.maps, introductions, folder_maps.peaks(signed=True), signed=True
        )
        sections = [Section("Where the prediction comes from", blocks)]
        if subjects.regions:
            text = OUTCOME_PATTERN.format("each connection", direction)
            sections.append(
                connections_section(folder, connections, text, subjects.regions, subjects.space, folder_maps.simulated)
            )
        tables = [fit.explanations for fit in result.fits.values() if fit.explanations]
        return [*sections, paper_tables_section(folder, tables, predictions, subjects.samples)]


def _held_out_scores(cases: Cases, predictions: Predictions) -> np.ndarray:
    """`(subjects, columns)`, averaged over repeats, less what the adjusted columns explain."""
    outputs, scores = predictions.probabilities[HEADLINE], []
    for column in as_scores(np.log(outputs.clip(1e-6)) if cases.classes else outputs, len(cases.classes)).T:
        scores.append(np.bincount(predictions.rows, column) / np.bincount(predictions.rows))
    nuisance = np.column_stack([np.ones(len(cases.y)), cast(Subjects, cases.features).nuisance])
    return residuals(np.column_stack(scores), orthonormal_basis(nuisance))

"""The tensors on which a bare network gives exactly the predictions of `inference.json`."""

from collections.abc import Iterator
from typing import Any

import torch

from monai_fmri.cohorts.samples import Sample, Samples, by_run, by_subject
from monai_fmri.data.datasets import SampleDataset, steps_of
from monai_fmri.data.store import Store
from monai_fmri.engines.evidence import Evidence
from monai_fmri.engines.subject_inputs import response_volumes
from monai_fmri.experiments.decoding import event_case
from monai_fmri.experiments.models import TrainedModel


def has_extra_frame(model: TrainedModel) -> bool:
    """Whether the voxel path reads something other than the attention path's window."""
    is_transformed = model.network.attention is not None and bool(steps_of(model.preprocessing))
    return model.network.voxel is not None and (model.recipe["estimates"] or is_transformed)


def channel_names(model: TrainedModel) -> list[str]:
    frames = [f"frame {frame + 1}" for frame in range(model.recipe["n_frames"])]
    if model.recipe["kind"] == "decoding":
        extra = "the event's GLM estimate" if model.recipe["estimates"] else "the weighted frames, untransformed"
        return [*frames, extra] if has_extra_frame(model) else frames
    types, paths = model.recipe["timing"]["trial_types"], model.network.paths
    responses = [] if paths == "ensemble" else [f"GLM response to {name} trials" for name in types]
    return responses + ([] if paths == "linear" else [f"{name} trial, {frame}" for name in types for frame in frames])


def network_inputs(
    model: TrainedModel, samples: Samples, store: Store
) -> Iterator[tuple[dict[str, Any], torch.Tensor]]:
    """Each case, in the order of `predictions.tsv`, and its input `(channels, X, Y, Z)`."""
    if model.recipe["kind"] == "prognosis":
        for subject, own in sorted(by_subject(samples.items).items()):
            yield {"subject": subject}, _subject_input(model, samples, store, own)
        return
    for run, positions in by_run(samples.items).items():
        own = [samples.items[at] for at in positions]
        patterns = _patterns(model, samples, store, run, own) if has_extra_frame(model) else None
        for position, sample in enumerate(own):
            window = _transformed(model, store, sample)
            extra = [] if patterns is None else [store.layout.unpack(patterns[position : position + 1])]
            yield event_case(samples, sample), torch.cat([window, *extra])


def _transformed(model: TrainedModel, store: Store, sample: Sample) -> torch.Tensor:
    transform = None if model.recipe["network"].get("paths") == "voxel" else model.preprocessing
    image = SampleDataset([sample], store, transform, model.recipe["dense"])[0]["image"]
    return image.float() if image.ndim == 4 else store.layout.unpack(image)


def _patterns(model: TrainedModel, samples: Samples, store: Store, run: int, own: list[Sample]) -> torch.Tensor:
    estimates = model.recipe["estimates"] and not samples.timing.get("sliding")
    rows, index = Evidence(samples, store, estimates).rows(run, own, store.series(run))
    return rows if estimates else torch.stack([model.network.voxel.frame_weights @ rows[frames] for frames in index])


def _subject_input(model: TrainedModel, trials: Samples, store: Store, own: list[Sample]) -> torch.Tensor:
    parts = [] if model.network.paths == "ensemble" else [response_volumes(trials, store, own)]
    if model.network.paths != "linear":
        of_type = [[trial for trial in own if trial.label == kind] for kind in range(len(trials.classes))]
        lacking = torch.full((trials.n_frames, *store.layout.shape), torch.nan)
        for number in range(max(map(len, of_type))):
            parts += [_transformed(model, store, same[number]) if number < len(same) else lacking for same in of_type]
    return torch.cat(parts)

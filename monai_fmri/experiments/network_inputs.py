"""The tensors on which a bare network gives exactly the predictions of `inference.json`."""

from collections.abc import Iterator

import torch

from monai_fmri.cohorts.samples import Sample, TrialTiming, by_run
from monai_fmri.data.datasets import SampleDataset, steps_of
from monai_fmri.estimators.base import LINEAR_ONLY
from monai_fmri.experiments.models import TrainedModel
from monai_fmri.features.events import Events
from monai_fmri.features.subjects import Subjects
from monai_fmri.tables import Row


def has_extra_frame(model: TrainedModel) -> bool:
    """Whether the voxel path reads something other than the attention path's window."""
    is_transformed = model.network.attention is not None and bool(steps_of(model.preprocessing))
    return model.network.voxel is not None and (model.spec.estimates or is_transformed)


def is_flat(model: TrainedModel) -> bool:
    """Whether it reads more than maps of the brain, so that its input is one row of values."""
    return bool(model.spec.regions or model.spec.adjust)


def input_format(model: TrainedModel) -> tuple[list[str], list[int]]:
    """The channels' names, and the shape of each."""
    names, shape = channel_names(model), model.layout.shape
    if not is_flat(model):
        return names, shape
    n_values = (model.network.paths != "ensemble") * len(model.network.linear_means)
    n_values += (model.network.paths != "linear") * model.network.set_size
    return ["any responses, connections, adjusted columns and trials, flattened in turn"], [n_values]


def channel_names(model: TrainedModel) -> list[str]:
    frames, timing = [f"frame {frame + 1}" for frame in range(model.spec.n_frames)], model.spec.timing
    if not isinstance(timing, TrialTiming):
        extra = "the event's GLM estimate" if model.spec.estimates else "the weighted frames, untransformed"
        return [*frames, extra] if has_extra_frame(model) else frames
    types, paths = timing.trial_types, model.network.paths
    responses = [] if paths == "ensemble" else [f"GLM response to {name} trials" for name in types]
    return responses + ([] if paths == "linear" else [f"{name} trial, {frame}" for name in types for frame in frames])


def network_inputs(model: TrainedModel, features: Events | Subjects) -> Iterator[tuple[Row, torch.Tensor]]:
    """Each case, in the order of `predictions.tsv`, and its input `(channels, *the space's shape)`."""
    tensors = _of_events(model, features) if isinstance(features, Events) else _of_subjects(model, features)
    return zip(features.names(), tensors, strict=True)


def _transformed(model: TrainedModel, features: Events | Subjects, sample: Sample) -> torch.Tensor:
    transform = None if model.network.paths in LINEAR_ONLY else model.preprocessing
    dataset = SampleDataset([sample], features.store, transform, model.spec.dense)
    return dataset.unpacked(dataset[0]["image"])


def _of_events(model: TrainedModel, features: Events) -> Iterator[torch.Tensor]:
    inputs, items = features.smoothed(), features.items
    for run, positions in by_run(items).items():
        events = [items[at] for at in positions]
        windows = (_transformed(model, features, event) for event in events)
        if not has_extra_frame(model):
            yield from windows
            continue
        rows, index = inputs.rows(run, events, features.store.series(run))
        for window, frames in zip(windows, index, strict=True):
            extra = inputs.weighted(rows[frames][None], model.network.voxel.frame_weights)
            yield torch.cat([window, features.space.unpack(extra)])


def _of_subjects(model: TrainedModel, features: Subjects) -> Iterator[torch.Tensor]:
    lacking = torch.full((features.samples.n_frames, *features.space.shape), torch.nan)
    for row, (trials, counts) in enumerate(zip(features.members, features.counts, strict=True)):
        parts = []
        if model.network.paths != "ensemble":
            parts.append(torch.from_numpy(features.vector(row)))
        of_type = [[trial for trial in trials if trial.label == kind] for kind in range(len(counts))]
        for number in range(0 if model.network.paths == "linear" else counts.max()):
            parts += [
                _transformed(model, features, same[number]) if number < len(same) else lacking for same in of_type
            ]
        values = torch.cat([part.flatten() for part in parts])
        yield values[None] if is_flat(model) else values.reshape(-1, *features.space.shape)

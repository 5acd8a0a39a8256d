"""What evaluation and inference share in every bundle."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from monai_fmri.cohorts.groups import Groups
from monai_fmri.cohorts.samples import Samples
from monai_fmri.data.look_alikes import look_alikes
from monai_fmri.data.missing import mean_response, with_frames_filled, with_voxels_filled
from monai_fmri.errors import InputError
from monai_fmri.experiments import outputs
from monai_fmri.experiments.provenance import UNCHECKED, Provenance
from monai_fmri.experiments.wiring import Wiring


def with_new_data(wiring: Wiring) -> Wiring:
    """The scans in the model's space, with what they lack filled in."""
    wiring = wiring.keeping("model", "cohort")
    model, cohort = wiring["model"], wiring["cohort"]
    if not cohort.runs:
        raise InputError("no data given. Set `dataset_dir`, or `data_list`.")
    cohort.notes.extend(model.space.check(cohort.runs, model.layout.input_grid))
    samples = wiring["samples"]
    store = with_frames_filled(samples, wiring["store"], wiring["cache_dir"])
    if store.lacks_voxels:
        # For a model that holds no mean, that of these runs is the nearest thing.
        mean = model.mean_response
        mean = mean_response(samples, store, range(len(cohort.runs))) if mean is None else mean
        store = with_voxels_filled(samples, store, mean)
    return wiring.derive(samples=samples, store=store)


def claimed_for_model(wiring: Wiring, *data: Any) -> AbstractContextManager[tuple[Wiring, Path]]:
    samples, store = wiring["samples"], wiring["store"]
    outputs.log_data(samples, store)
    return outputs.claimed(wiring, outputs.samples_digest(samples), store.identity, wiring["model"].checksum, *data)


def groups_of(wiring: Wiring, samples: Samples, group: str | None) -> Groups:
    return Groups(samples, group).with_look_alikes(look_alikes(samples.cohort, wiring["store"]))


def unseen_samples(wiring: Wiring) -> tuple[Samples, list[str]]:
    """The samples of subjects that took no part in the model's fit, and a warning if that cannot be known."""
    samples, provenance = wiring["samples"], Provenance.read(wiring["model"].path.parent)
    if provenance is None:
        return samples, [UNCHECKED]
    cohort = samples.cohort
    overlaps = provenance.overlaps(cohort, wiring["store"], wiring["same_subjects"])
    seen = {index for overlap in overlaps for index in overlap.seen(provenance.final)}
    if provenance.group not in ("subject", "run") and cohort.participants.find(provenance.group):
        # Those who share a group with a training subject are no more new than in the training run's own splits.
        column = cohort.participants.column(provenance.group)
        known = {column.get(cohort.runs[index].subject) for index in seen} - {None}
        seen |= {index for index, run in enumerate(cohort.runs) if column.get(run.subject) in known}
    if seen and wiring["group"] is None:
        people = groups_of(wiring, samples, None)
        seen |= {sample.run for sample in people.select(samples.items, people.holding(seen))}
    unseen = samples.without(lambda sample: "seen in the model's training" if sample.run in seen else None)
    if not unseen.items:
        way_out = "If they are other people with the same ids, set `--same_subjects false`."
        if wiring["same_subjects"] is False or all(overlap.recognised >= seen for overlap in overlaps[:1]):
            way_out = "Their scans are recognised by content, whatever their ids."
        raise InputError(
            f"{cohort.root}: all these subjects trained the model, so none can test it; the run's metrics.json has its "
            f"held-out score. {way_out}"
        )
    return unseen, [] if provenance.complete else [UNCHECKED]

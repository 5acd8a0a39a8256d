"""What evaluation and inference share in every bundle."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_fmri.cohorts.samples import Samples
from monai_fmri.errors import InputError
from monai_fmri.experiments import outputs
from monai_fmri.experiments.provenance import UNCHECKED, Provenance
from monai_fmri.experiments.wiring import Wiring


def with_new_data(wiring: Wiring) -> Wiring:
    wiring = wiring.keeping("model", "cohort", "samples", "store")
    if not wiring["cohort"].runs:
        raise InputError("no data given. Set `dataset_dir`, or `data_list`.")
    return wiring


def claim_for_model(wiring: Wiring, *data: Any) -> tuple[Wiring, Path]:
    samples, store = wiring["samples"], wiring["store"]
    outputs.log_data(samples, store, "trial" if wiring["model"].recipe["kind"] == "prognosis" else "window")
    return outputs.claim_output(
        wiring, outputs.samples_digest(samples), store.identity, wiring["model"].checksum, *data
    )


def unseen_samples(wiring: Wiring) -> tuple[Samples, list[str]]:
    """The samples of subjects that took no part in the model's fit, and a warning if that cannot be known."""
    samples, provenance = wiring["samples"], Provenance.read(wiring["model"].path.parent)
    if provenance is None:
        return samples, [UNCHECKED]
    seen = provenance.seen_runs(provenance.final, samples.cohort, wiring["store"], wiring["same_subjects"])
    if provenance.group not in ("subject", "run") and samples.cohort.participants.find(provenance.group):
        # Relatives of a training subject are no more new than in the training run's own splits.
        column, runs = samples.cohort.participants.column(provenance.group), samples.cohort.runs
        known = {column.get(runs[index].subject) for index in seen} - {None}
        seen |= {index for index, run in enumerate(runs) if column.get(run.subject) in known}
    for index in sorted(seen):
        samples.left_out.add("run", "seen in the model's training", samples.cohort.runs[index].subject)
    if not (items := [sample for sample in samples.items if sample.run not in seen]):
        raise InputError(
            f"{samples.cohort.root}: all these subjects trained the model, so none can test it; the run's metrics.json "
            "has its held-out score. If they are other people with the same ids, set `same_subjects` to false."
        )
    return replace(samples, items=items), [] if provenance.complete else [UNCHECKED]

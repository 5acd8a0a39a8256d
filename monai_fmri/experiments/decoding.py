"""Train and cross-validate a decoder."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from monai_fmri.cohorts.groups import Groups
from monai_fmri.cohorts.samples import Sample, Samples
from monai_fmri.cohorts.splits import Split, listed_split, make_splits
from monai_fmri.cohorts.tables import write_table
from monai_fmri.data.store import Store
from monai_fmri.engines.views import Views
from monai_fmri.errors import InputError
from monai_fmri.evaluation.predictions import Predictions, decoding_metrics
from monai_fmri.experiments import outputs, within_subject
from monai_fmri.experiments.decoding_fit import fit_decoder
from monai_fmri.experiments.definitions import targets_in
from monai_fmri.experiments.fits import Result, final_split, run_fits, with_data
from monai_fmri.experiments.models import load_model
from monai_fmri.experiments.provenance import Provenance
from monai_fmri.experiments.settings import checked, choice
from monai_fmri.experiments.transfer import Source
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.explain.decoding import Explanation
from monai_fmri.explain.regions import MapWriter
from monai_fmri.files import write_bytes
from monai_fmri.report import brains, data_sections
from monai_fmri.report import decoding as sections
from monai_fmri.report.page import Block, Section, write_report
from monai_fmri.written import own


def plan_splits(samples: Samples, groups: Groups, folds: int | None, repeats: int, seed: int) -> list[Split]:
    if listed := listed_split(groups, seed):
        if folds or repeats > 1:
            raise InputError('the data list names a "test" section, so `folds` and `repeats` do not apply. Remove one.')
        return [listed]
    return make_splits(groups.strata(samples.items), kind=groups.kind, folds=folds, repeats=repeats, seed=seed)


def plan_transfer_splits(
    source: Source, samples: Samples, store: Store, groups: Groups, folds: int | None, repeats: int, seed: int
) -> list[Split]:
    if listed := listed_split(groups, seed, source.spent(None, samples.cohort, store, groups)[1]):
        plan_splits(samples, groups, folds, repeats, seed)
        source.fit_for(listed, samples.cohort, store, groups)
        return [listed]
    plan = {"kind": groups.kind, "folds": folds, "repeats": repeats, "seed": seed}
    return source.splits(samples.cohort, store, groups, groups.strata(samples.items), **plan)


def train(wiring: Wiring) -> Path:
    checked("paths", wiring["paths"], choice("both", "attention", "voxel"))
    return outputs.announce(
        within_subject.train(wiring, cross_validate) if wiring["within_subject"] else cross_validate(wiring)
    )


def cross_validate(wiring: Wiring) -> Path:
    wiring = wiring.keeping("hardware", "region_atlas", "cohort")
    if wiring["benchmark"] and not wiring["cohort"].benchmark:
        raise InputError(f"{wiring['cohort'].root}: `benchmark` applies to HCP folders only. Use `conditions`.")
    wiring = wiring.keeping("source")
    cohort, source, atlas = wiring["cohort"], wiring["source"], wiring["region_atlas"]
    if source is not None:
        cohort.notes.extend(source.model.space.check(cohort.runs, source.model.layout.input_grid))
    wiring = with_data(wiring).keeping("controls")
    samples, store, groups, splits = (wiring[id] for id in ("samples", "store", "groups", "splits"))
    wiring["controls"].add_coverage(store)
    data = (outputs.samples_digest(samples), store.identity, groups.of_run, source and source.model.checksum, splits)
    with outputs.claimed(wiring, *data, atlas and atlas.identity) as (wiring, folder):
        if not outputs.is_finished(folder):
            outputs.log_data(samples, store)
            run_fits(
                wiring,
                {split.name: {"split": split} for split in splits},
                partial(fit_decoder, Views(samples, store, wiring["cache_dir"])),
                lambda done: _conclude(wiring, done),
            )
    return folder


def event_case(samples: Samples, sample: Sample) -> dict[str, Any]:
    return {"subject": sample.subject, "run": samples.run_of(sample).name, "onset": sample.event.onset}


def held_out_events(samples: Samples, groups: Groups, tests: list[tuple[Split, dict[str, Any]]]) -> Predictions:
    """From each split, with every model's probabilities for its test samples."""
    tested = [(split, sample) for split, _ in tests for sample in groups.select(samples.items, split.test)]
    cases = [(event_case(samples, sample), sample.label, groups.of_run[sample.run], split) for split, sample in tested]
    return Predictions.of(samples.classes, cases, [models for _, models in tests])


def _conclude(wiring: Wiring, results: dict[str, Result]) -> None:
    folder, samples, store, groups, splits, source = (
        wiring[id] for id in ("output_dir", "samples", "store", "groups", "splits", "source")
    )
    simulated, final = samples.cohort.simulated, final_split(splits).name
    tests = [(split, results[split.name]["probabilities"]) for split in splits if split.test]
    predictions = held_out_events(samples, groups, tests)
    metrics = decoding_metrics(predictions, simulated)
    metrics["confounded_by"] = wiring["controls"].confounders(metrics)
    write_bytes(own(folder, "model.pt"), (folder / "fits" / final / "model.pt").read_bytes())
    write_table(own(folder, "predictions.tsv"), predictions.rows(), simulated)
    provenance = Provenance.of(samples.cohort, store, groups, splits)
    (source.extend(provenance, samples.cohort, store, groups) if source else provenance).write(folder, simulated)
    trusted = [*targets_in(wiring.config), *(source.model.trust if source else ())]
    model, backdrop = load_model(folder, trust=trusted), brains.Backdrop(store)
    warnings = (source.warnings if source else []) + sections.control_warnings(metrics) + groups.warnings
    method = sections.describe_windows(samples, model.recipe["estimates"]) + (
        f" {source.description}" if source else ""
    )
    report = [
        sections.result_section(metrics, predictions, groups.kind, warnings),
        _explanations(wiring, results, results[final], model.network, backdrop),
        sections.fitting_section(results, method),
        data_sections.data_section(samples, store, backdrop, "event"),
        data_sections.splits_section(splits, groups.kind, model.network.attention is not None),
    ]
    write_report(folder, "Task decoding with BAnD", simulated, report)
    curves = {name: result["histories"] for name, result in results.items()}
    outputs.finish(
        folder, metrics | {"learning_curves": curves}, sections.headline(metrics, groups.kind), warnings, samples
    )


def _explanations(
    wiring: Wiring, results: dict[str, Result], final: Result, network: Any, backdrop: brains.Backdrop
) -> Section:
    if not wiring["explain"]:
        return Section("")
    folder, samples, layout = wiring["output_dir"], wiring["samples"], wiring["store"].layout
    explanation = Explanation.of([result["explanation"] for result in results.values() if "explanation" in result])
    interval = samples.timing["frame_interval"] * wiring["stride"]
    seconds = samples.timing["delay"] + interval * np.arange(samples.n_frames)
    maps = MapWriter(folder, layout, wiring["region_atlas"], samples.cohort.simulated)
    for label in explanation.means:
        if explanation.layer is None:
            break
        frames = explanation.evidence(label, layout)
        shown = (
            min(wiring["map_frame"], len(frames)) - 1 if wiring["map_frame"] else frames.max(axis=(1, 2, 3)).argmax()
        )
        maps.add(explanation.layer.kind, samples.classes[label], frames, int(shown), interval)
    for name, pattern in zip(samples.classes, final.get("patterns", ()), strict=False):
        maps.add("pattern", name, pattern[None].numpy())
    rows = [
        {"class": samples.classes[label], "frame": frame + 1, "seconds": float(time)}
        | {name: means[name][frame] for name in ("importance", "attention") if name in means}
        for label, means in explanation.means.items()
        for frame, time in enumerate(seconds)
    ]
    if rows:
        write_table(own(folder, "importance_over_time.tsv"), rows, samples.cohort.simulated)
    weights = None if network.voxel is None else network.voxel.frame_weights.numpy()
    blocks: list[Block] = [sections.time_pictures(explanation, samples.classes, seconds, weights)]
    return Section(
        "What the model looked at", blocks + brains.map_blocks(backdrop, maps.maps, sections.MAPS, maps.peaks())
    )

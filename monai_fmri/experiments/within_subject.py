"""Decode each subject across their own runs, in their own space, and test the group."""

import re
from collections.abc import Callable
from pathlib import Path

from monai_fmri.cohorts.records import LeftOut
from monai_fmri.cohorts.tables import join_tables
from monai_fmri.data import team
from monai_fmri.errors import InputError
from monai_fmri.evaluation.across_subjects import group_metrics
from monai_fmri.experiments import outputs
from monai_fmri.experiments.provenance import FORMAT_VERSION
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.files import read_json, write_json
from monai_fmri.report import overviews
from monai_fmri.report.page import write_report
from monai_fmri.written import own

MOST_FOLDS = 4
FEWEST_RUNS = 3


def train(wiring: Wiring, cross_validate: Callable[[Wiring], Path]) -> Path:
    if wiring["group"] not in (None, "run"):
        raise InputError("`within_subject` splits by run, so `group` does not apply. Remove it.")
    wiring = wiring.keeping("cohort")
    cohort, samples, left_out, children = wiring["cohort"], wiring["samples"], LeftOut(), {}
    # What was decided for the cohort serves every subject.
    cut_alike = {f"samples::{name}": samples.timing[name] for name in ("blocks", "event_duration", "short_duration")}
    cut_alike |= {"window": samples.timing["window"]} | ({} if samples.timing["blocks"] else {"merge_gap": None})
    for subject in cohort.subjects:
        items = [sample for sample in samples.items if sample.subject == subject]
        runs = [cohort.runs[index] for index in sorted({sample.run for sample in items})]
        folds = wiring["folds"] or min(len(runs), MOST_FOLDS)
        if len(runs) < max(FEWEST_RUNS, folds) or len(runs) + (-len(runs) // folds) < 2:
            left_out.add("subject", "too few runs to split", subject)
        elif len({sample.label for sample in items}) < len(samples.classes):
            left_out.add("subject", "lacks a class", subject)
        else:
            changes = {"folds": folds, "overwrite": False, **cut_alike}
            children[subject] = changes, cohort.with_runs(runs)
    if not children:
        raise InputError(
            f"{cohort.root}: too few groups to split. `within_subject` needs subjects with every class and at least "
            f"{max(FEWEST_RUNS, wiring['folds'] or 0)} runs. Left out: {'; '.join(left_out.lines())}."
        )
    stores = {subject: wiring.derive(changes, cohort=part)["store"] for subject, (changes, part) in children.items()}
    identities = [store.identity for store in stores.values()]
    with outputs.claimed(wiring, outputs.samples_digest(samples), identities) as (wiring, folder):
        if outputs.is_finished(folder):
            return folder
        homes = {}
        for subject, (changes, part) in children.items():
            outputs.log.info("Subject %s", subject)
            name = re.sub(r"[^\w-]", lambda sign: f"%{ord(sign[0]):x}", subject)
            homes[subject] = outputs.child_folder(folder, f"subjects/{name}")
            cross_validate(wiring.derive(changes, cohort=part, store=stores[subject], output_dir=homes[subject]))
        if team.is_lead() and all((home / outputs.FINISHED).exists() for home in homes.values()):
            with outputs.locked(folder):
                _conclude(folder, homes, cohort.simulated, cohort.left_out, samples.left_out, left_out)
    return folder


def _conclude(folder: Path, homes: dict[str, Path], simulated: bool, *ledgers: LeftOut) -> None:
    each = {subject: read_json(home / outputs.FINISHED) for subject, home in homes.items()}
    metrics = group_metrics(each) | {"simulated": simulated}
    join_tables(own(folder, "predictions.tsv"), [home / "predictions.tsv" for home in homes.values()])
    splits = {subject: read_json(home / "splits.json")["splits"] for subject, home in homes.items()}
    write_json(own(folder, "splits.json"), {"format_version": FORMAT_VERSION, "group": "run", "subjects": splits})
    write_report(
        folder, "Decoding within subjects", simulated, overviews.within_subject_sections(metrics, each, *ledgers)
    )
    summary, warnings = overviews.within_subject_headline(metrics), overviews.within_subject_warnings(metrics, each)
    outputs.finish(folder, metrics, summary, warnings)

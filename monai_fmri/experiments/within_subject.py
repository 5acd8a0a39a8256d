"""Decode each subject across their own runs, in their own space, and test the group."""

import re
from collections.abc import Callable
from pathlib import Path

from monai_fmri import process_group
from monai_fmri.cohorts.ledger import Ledger
from monai_fmri.cohorts.samples import Samples, by_run, by_subject
from monai_fmri.cohorts.spaces import check_common_space
from monai_fmri.errors import InputError
from monai_fmri.evaluation.across_subjects import across_subjects
from monai_fmri.experiments import outputs
from monai_fmri.experiments.local_results import group_findings
from monai_fmri.experiments.provenance import FORMAT_VERSION
from monai_fmri.experiments.saved_estimates import join_lists
from monai_fmri.experiments.study import Study
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.files import read_json, write_json
from monai_fmri.report import overviews
from monai_fmri.report.page import write_report
from monai_fmri.tables import join_tables
from monai_fmri.targets.results import Evaluation
from monai_fmri.written import claim_file

MOST_FOLDS = 4
FEWEST_RUNS = 3


def train(wiring: Wiring, run_study: Callable[[Wiring], Path]) -> Path:
    if wiring["group"] not in (None, "run"):
        raise InputError("`within_subject` splits by run, so `group` does not apply. Remove it.")
    try:
        check_common_space(wiring["cohort"].runs if wiring["regions"] else [])
    except InputError as error:
        raise InputError(
            "one set of `regions` serves all subjects, so they must share a template. Set `space`."
        ) from error
    samples, reasons, children = wiring["samples"], {}, {}
    for subject, items in by_subject(samples.items).items():
        runs = sorted(by_run(items))
        folds = wiring["folds"] or min(len(runs), MOST_FOLDS)
        if len(runs) < max(FEWEST_RUNS, folds) or len(runs) + (-len(runs) // folds) < 2:
            reasons[subject] = "too few runs to split"
        elif len({sample.label for sample in items}) < 2:
            reasons[subject] = "the subject has only one class"
        elif {sample.event.side for sample in items} in ({"train"}, {"test"}):
            reasons[subject] = "the subject lacks the training or the test conditions"
        else:
            part = samples.of_runs(runs)
            children[subject] = wiring.scope({"folds": folds, "overwrite": False}, cohort=part.cohort, samples=part)
    samples = samples.without(lambda sample: reasons.get(sample.subject))
    if not children:
        raise InputError(
            f"{samples.cohort.root}: too few groups to split. `within_subject` needs subjects with two classes and at "
            f"least {max(FEWEST_RUNS, wiring['folds'] or 0)} runs. Left out: {'; '.join(samples.left_out.lines())}."
        )
    identities = [child["study"].identity for child in children.values()]
    with outputs.claimed(wiring, outputs.samples_digest(samples), identities) as folder:
        if outputs.is_finished(folder):
            return folder
        outputs.log_data(samples)
        homes, studies = {}, {}
        for subject, child in children.items():
            outputs.log.info("Subject %s", subject)
            name = re.sub(r"[^\w-]", lambda sign: f"%{ord(sign[0]):x}", subject)
            homes[subject] = outputs.child_folder(folder, f"subjects/{name}")
            studies[subject] = child["study"]
            run_study(child.scope(output_dir=homes[subject]))
        if process_group.is_lead() and all((home / outputs.FINISHED).exists() for home in homes.values()):
            with outputs.locked(folder):
                _conclude(folder, homes, studies, samples)
    return folder


def _conclude(folder: Path, homes: dict[str, Path], studies: dict[str, Study], samples: Samples) -> None:
    simulated, ledger = samples.cohort.simulated, Ledger.of(samples.cohort, samples)
    each = {subject: Evaluation.from_json(read_json(home / outputs.FINISHED)) for subject, home in homes.items()}
    group = across_subjects(each)
    join_tables(claim_file(folder, "predictions.tsv"), [home / "predictions.tsv" for home in homes.values()])
    splits = {subject: read_json(home / "splits.json")["splits"] for subject, home in homes.items()}
    write_json(
        claim_file(folder, "splits.json"), {"format_version": FORMAT_VERSION, "group": "run", "subjects": splits}
    )
    if (first := next(iter(studies.values()))).save_estimates:
        join_lists(folder, list(homes.values()))
    chances = {subject: one.guessing["balanced_accuracy"] for subject, one in each.items()}
    local = group_findings([(studies[one], homes[one], chances[one]) for one in homes], samples.cohort, folder)
    result, subjects = overviews.within_subject_sections(group, each, ledger, local.warnings)
    methods = overviews.within_subject_methods(first.cases, next(iter(each.values())))
    write_report(folder, "Decoding within subjects", simulated, [result, *local.sections, methods, subjects])
    summary, warnings = overviews.within_subject_headline(group), overviews.within_subject_warnings(group, each)
    outputs.finish(folder, group.to_json(), summary, [*warnings, *local.warnings], samples)

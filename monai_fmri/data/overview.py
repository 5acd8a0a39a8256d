"""What `monai-fmri datalist` prints: all that headers and tables can show before a long job."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from monai_fmri.cohorts.events import Texts, as_texts
from monai_fmri.cohorts.ledger import Ledger
from monai_fmri.cohorts.records import Cohort
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.data.strategy import MIXED_CONFOUNDS, Strategy
from monai_fmri.errors import InputError, Problems
from monai_fmri.words import counted

RESTLESS_MM = 0.5


def _tally(values: Iterable[object]) -> str:
    counts = Counter(str(value) for value in values if value is not None)
    shown = [f"{value} ({count})" for value, count in sorted(counts.most_common(30))]
    return ", ".join(shown + [f"and {len(counts) - 30} more"] * (len(counts) > 30)) or "none"


def overview(cohort: Cohort, confounds: Texts, problems: Problems) -> tuple[list[str], list[str]]:
    """Lines about the runs that passed their checks, and what keeps them from having no problems.

    Further faults go to `problems`.
    """
    runs = cohort.runs
    if not runs:
        return Ledger.of(cohort).lines(), []
    strategy, caveats = Strategy.choose(runs, "zscore", confounds), []
    strategy.check(runs, MIXED_CONFOUNDS, problems)
    notes = [*cohort.notes, *strategy.notes(runs, confounds)]
    with problems.collect():
        if family := cohort.participants.family_column():
            notes.append(
                f"Splits keep each of {len(set(cohort.participants.families().values()))} families (`{family}`) whole."
            )
    try:
        cohort.participants.read()
    except InputError as error:
        caveats.append(f"the participants table cannot be read ({error})")
    facts = {
        "Subjects": f"{len(cohort.subjects)}{' (simulated)' * cohort.simulated}",
        "Runs": str(len(runs)),
        "Tasks": _tally(run.entry.task for run in runs),
        "Sessions": _tally(run.entry.session for run in runs),
        "Grids": _tally(run.header.grid for run in runs),
        "Repetition times": _tally(f"{run.repetition_time:g} s" for run in runs),
        "Events by class": _tally(event.label for run in runs for event in run.events if event.wanted),
        "Participant columns": ", ".join(cohort.participants.values) or "none",
        "Confounds": ", ".join(as_texts(strategy.confounds)) or "none",
        "Motion": _motion(cohort),
    }
    if cohort.holds_maps:
        facts = {name: facts[name] for name in ("Subjects", "Sessions", "Grids")} | {
            "Maps by class": facts["Events by class"]
        }
    samples = None
    try:
        samples = cut_windows(cohort, confounds=confounds)
        if not cohort.holds_maps:
            facts["Default windows"] = (
                f"{len(samples.items)} of {samples.timing.window:g} s ({samples.n_frames} frames); "
                f"{samples.overlap:.0%} shared with other events"
            )
        notes += samples.notes
    except InputError as error:
        facts["Default windows"] = f"none; {error}"
        caveats.append("these events cannot be decoded as they are")
    ledger = Ledger.of(cohort, samples)
    if losses := ledger.large_losses():
        caveats.append(f"{' and '.join(losses)} are left out")
    lines = [f"{name + ':':<21}{value}" for name, value in facts.items()]
    return [*lines, *(f"Note: {note}" for note in notes), "", *ledger.lines(), ""], caveats


def _motion(cohort: Cohort) -> str:
    moved = {run.name: run.mean_displacement for run in cohort.runs if run.mean_displacement is not None}
    if not moved:
        return "no parameters found"
    worst = max(moved, key=moved.__getitem__)
    return (
        f"mean framewise displacement {np.median(list(moved.values())):.2f} mm in the median run, "
        f"{moved[worst]:.2f} mm in {worst}; {counted(sum(value > RESTLESS_MM for value in moved.values()), 'run')} "
        f"above {RESTLESS_MM} mm"
    )

"""The parts that every report has: the data, what was left out, and who was in which split."""

from collections import Counter
from collections.abc import Sequence

from monai_fmri.cohorts.ledger import Ledger
from monai_fmri.cohorts.splits import PARTS, Split
from monai_fmri.cohorts.trials import MOTION_REASON
from monai_fmri.features.base import Features
from monai_fmri.features.subjects import Subjects
from monai_fmri.report import brains, charts
from monai_fmri.report.page import Block, Section, Table, Text
from monai_fmri.targets.base import Labels
from monai_fmri.words import counted, listed

MOST_NAMED = 60


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + (f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else "")


def _counted(counts: Counter[str]) -> str:
    return _listed([f"{name} ({count})" for name, count in counts.items() if name])


def ledger_blocks(ledger: Ledger) -> list[Block]:
    totals = [
        [f"{unit.capitalize()}s", ledger.found[unit], ledger.used[unit], ledger.found[unit] - ledger.used[unit]]
        for unit in ledger.found
        if ledger.found[unit]
    ]
    reasons = [
        [counted(counts.total(), unit), why, _counted(counts)]
        for (unit, why), counts in ledger.left_out.by_reason().items()
    ]
    blocks: list[Block] = [Table(["", "Found", "Used", "Left out"], totals)]
    if losses := ledger.large_losses():
        blocks.insert(0, Text(f"{' and '.join(losses)} are left out.", "warning"))
    return [*blocks, Table(["Left out", "Why", "By class or subject"], reasons)] if reasons else blocks


def _motion_by_outcome(labels: Labels) -> Table:
    samples, rows = labels.samples, []
    dropped = samples.left_out.by_reason().get(("event", MOTION_REASON), Counter())
    kept = Counter(trial.subject for trial in samples.items)
    for label, name in enumerate(labels.names):
        subjects = [samples.cohort.runs[run].subject for run in labels.runs[labels.y == label]]
        rows.append([name, len(subjects), sum(kept[one] for one in subjects), sum(dropped[one] for one in subjects)])
    return Table(["Outcome", "Subjects", "Trials used", "Dropped for motion"], rows)


def data_section(features: Features, backdrop: brains.Backdrop, labels: Labels | None = None) -> Section:
    samples, store, unit = features.samples, features.store, "window" if features.samples.is_sliding else features.unit
    cohort, ledger = samples.cohort, Ledger.of(samples.cohort, samples)
    times = ", ".join(f"{seconds:g}" for seconds in sorted({run.repetition_time for run in cohort.runs}))
    sizes = [counted(ledger.used[name], name) for name in ("subject", "run") if name in ledger.used]
    n_samples = sum(bool(sample.event.count) for sample in samples.items)
    summary = f"{listed([*sizes, *([counted(n_samples, unit)] if n_samples else [])])}."
    summary += "" if cohort.holds_maps else f" Repetition time: {times} s."
    summary += f" Analysed: {store.layout}{store.mask_name and f', within {store.mask_name}'}."
    summary += f" {store.strategy.describe(store.layout.grid.point)}"
    pictures = backdrop.outline()
    moved = [run.mean_displacement for run in cohort.runs if run.mean_displacement is not None]
    if moved:
        caption = f"Head motion in {counted(len(moved), 'run')}."
        pictures.append(charts.histogram(moved, "Mean framewise displacement (mm)", "Runs", caption))
    notes = [
        *cohort.notes,
        *samples.notes,
        *store.notes,
        *([] if moved or cohort.holds_maps else ["No frame-by-frame motion parameters came with the scans."]),
    ]
    blocks: list[Block] = [Text(" ".join([summary, *notes])), pictures]
    if any((counts := samples.counts()).values()):
        blocks.append(
            Table(
                ["Type" if isinstance(features, Subjects) else "Class", f"{unit.capitalize()}s"], list(counts.items())
            )
        )
    if labels and labels.column and labels.names and samples.classes and not cohort.holds_maps:
        blocks.append(_motion_by_outcome(labels))
    return Section("Data", [*blocks, *ledger_blocks(ledger)])


def splits_section(splits: Sequence[Split], kind: str, has_network: bool) -> Section:
    rows = [[split.name, *(_listed(getattr(split, part)) or "none" for part in PARTS)] for split in splits]
    role = "Validation groups choose a network's epoch and share; linear" if has_network else "Linear"
    text = (
        f"Each {kind} stays on one side of a split. {role} models are fitted to training and validation groups "
        "together. Test groups take no part in any fit. splits.json has the full lists."
    )
    return Section(
        "Splits", [Text(text), Table(["Split", "Training", "Validation", "Test"], rows, "Who was where", len(rows) > 2)]
    )

"""The parts that every report has: the data, what was left out, and who was in which split."""

from collections import Counter
from collections.abc import Sequence

from monai_fmri.cohorts.records import LeftOut
from monai_fmri.cohorts.samples import Samples
from monai_fmri.cohorts.splits import PARTS, Split
from monai_fmri.data.store import Store
from monai_fmri.report import brains, charts
from monai_fmri.report.page import Block, Section, Table, Text

MOST_NAMED = 60


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + (f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else "")


def _counted(counts: Counter[str]) -> str:
    return _listed([f"{name} ({count})" for name, count in counts.items() if name])


def left_out_table(*ledgers: LeftOut) -> Block:
    total = LeftOut()
    for ledger in ledgers:
        total.update(ledger)
    rows = [[f"{counts.total()} {unit}(s)", why, _counted(counts)] for (unit, why), counts in total.by_reason().items()]
    return Table(["Left out", "Why", "By class or subject"], rows) if rows else Text("Nothing was left out.")


def data_section(samples: Samples, store: Store, backdrop: brains.Backdrop, unit: str, *ledgers: LeftOut) -> Section:
    cohort = samples.cohort
    times = ", ".join(f"{seconds:g}" for seconds in sorted({run.repetition_time for run in cohort.runs}))
    summary = (
        f"{len(cohort.subjects)} subject(s), {len(cohort.runs)} run(s) and {len(samples.items)} {unit}s. Repetition "
        f"time: {times} s. {store.strategy.describe()}"
    )
    pictures = [brains.mask_outline(backdrop)]
    moved = [run.mean_displacement for run in cohort.runs if run.mean_displacement is not None]
    if moved:
        caption = f"Head motion in {len(moved)} run(s)."
        pictures.append(charts.histogram(moved, "Mean framewise displacement (mm)", "Runs", caption))
    notes = [
        *cohort.notes,
        *samples.notes,
        *store.notes,
        *([] if moved else ["No motion parameters came with the scans."]),
    ]
    blocks: list[Block] = [Text(" ".join([summary, *notes])), pictures]
    if any((counts := samples.counts()).values()):
        lost = Counter[str]()
        for (what, _, name), count in (cohort.left_out + samples.left_out).items():
            lost[name] += count * (what in ("event", "trial"))
        if unit == "trial":  # Those dropped for motion are counted by subject, not by type.
            lost = Counter(str(event.label) for run in cohort.runs for event in run.events) - Counter(counts)
        blocks.append(Table(["Class", "Used", "Left out"], [[name, n, lost[name]] for name, n in counts.items()]))
    return Section("Data", [*blocks, left_out_table(cohort.left_out, samples.left_out, *ledgers)])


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

"""Write each event's GLM estimate, with a list that can be given back as `data_list`."""

from itertools import chain
from pathlib import Path

from monai_fmri.cohorts.samples import by_run
from monai_fmri.cohorts.spaces import is_mni
from monai_fmri.cores import each_of
from monai_fmri.evaluation.cases import Cases
from monai_fmri.explain.regions import as_file_name
from monai_fmri.features.estimates import glm_estimates, needs_shrinking
from monai_fmri.tables import Row, read_table, unescaped, write_table
from monai_fmri.written import claim_file

LIST = "estimates.tsv"


def save_estimates(folder: Path, cases: Cases) -> str:
    """Returns a sentence for the methods."""
    samples, store, space = cases.features.samples, cases.features.store, cases.features.space
    is_shrunk, cohort, runs = needs_shrinking(samples, store), samples.cohort, list(by_run(samples.items).values())
    unit_of = dict(zip(cases.groups.runs, cases.groups.units_of(cases.groups.runs), strict=True))

    def write_run(number: int) -> list[Row]:
        own = [samples.items[at] for at in runs[number - 1]]
        run, estimates = samples.run_of(own[0]), glm_estimates(samples, store, own, is_shrunk)
        names = [f"estimates/{number}_{as_file_name(run.name)}{ending}" for ending in space.endings]
        space.write(
            [claim_file(folder, name) for name in names], space.unpack(estimates).numpy(), None, cohort.simulated
        )
        facts = {"subject": run.subject, "session": run.entry.session, "run": number, "image": names[0]}
        facts["space"] = run.entry.space or ("MNI" if is_mni(cohort) else None)
        if cases.groups.kind != "run":  # So that relatives stay together there too.
            facts["family_id"] = unit_of[own[0].run]
        return [
            facts | {"frame": frame, "trial_type": one.event.label, "onset": one.event.onset}
            for frame, one in enumerate(own)
        ]

    rows = chain.from_iterable(each_of(write_run, range(1, len(runs) + 1)))
    write_table(claim_file(folder, LIST), rows, cohort.simulated)
    shrunk = ", shrunk towards their mean because the responses overlap so much" if is_shrunk else ""
    return f"Single-event estimates ({LIST}) came from one GLM for each run with a regressor for each event{shrunk}."


def join_lists(folder: Path, homes: list[Path]) -> None:
    """One list in `folder` for those of its subjects' `homes`."""
    rows = []
    for home in homes:
        table = read_table(home / LIST, ["image"])
        for cells in table.rows:
            row = {column: unescaped(cell or "") for column, cell in zip(table.columns, cells, strict=True)}
            rows.append(row | {"image": (home.relative_to(folder) / row["image"]).as_posix()})
    write_table(claim_file(folder, LIST), rows)

"""splits.json: who was in which split, and so whom each fit, and any model it started from, has seen."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from monai_fmri.cohorts.records import Cohort
from monai_fmri.cohorts.splits import Groups, Split
from monai_fmri.data.store import Store
from monai_fmri.experiments.fits import final_split
from monai_fmri.files import check_format, read_json, write_json

FORMAT_VERSION = 1
UNCHECKED = (
    "The model came without a record of its training subjects, so any overlap with these subjects is unchecked; "
    "overlap would inflate the scores."
)


@dataclass(frozen=True)
class Study:
    """Members are subjects, or runs if `by_run`. `seen` lists, for each split, those that took part in its fit."""

    name: str | None
    folder: str
    by_run: bool
    scans: dict[str, list[str]]
    seen: dict[str, list[str]]

    def members_in(self, cohort: Cohort, store: Store, same_subjects: bool | str) -> dict[int, str]:
        """The member behind each of the cohort's runs. Ids recur across studies, so they count only within one."""
        owner = {scan: member for member, scans in self.scans.items() for scan in scans}
        found = {index: owner[scan] for index, scan in enumerate(store.fingerprints) if scan in owner}
        if same_subjects == "auto":
            named_apart = self.name and cohort.name and self.name != cohort.name
            same_subjects = bool(found) or self.folder == str(cohort.root.resolve()) or not named_apart
        ids = {index: run.name if self.by_run else run.subject for index, run in enumerate(cohort.runs)}
        by_id = {index: member for index, member in ids.items() if same_subjects and member in self.scans}
        # One recognised scan gives away its subject's other runs.
        subjects = {} if self.by_run else {cohort.runs[index].subject: member for index, member in found.items()}
        return by_id | {index: subjects[member] for index, member in ids.items() if member in subjects} | found


@dataclass(frozen=True)
class Provenance:
    """`studies` starts with the run's own. `complete` is false if a source model had no record."""

    splits: list[Split]
    group: str
    studies: list[Study]
    complete: bool = True

    @property
    def final(self) -> str:
        return final_split(self.splits).name

    def seen_runs(self, split: str, cohort: Cohort, store: Store, same_subjects: bool | str) -> set[int]:
        runs: set[int] = set()
        for study in self.studies:
            seen = set(study.seen[split])
            runs |= {
                index for index, member in study.members_in(cohort, store, same_subjects).items() if member in seen
            }
        return runs

    @classmethod
    def of(cls, cohort: Cohort, store: Store, groups: Groups, splits: list[Split]) -> "Provenance":
        by_run, scans = groups.kind == "run", defaultdict(list)
        for index, run in groups.runs.items():
            scans[run.name if by_run else run.subject].append(store.fingerprints[index])
        seen = {split.name: groups.members(split.train + split.validation) for split in splits}
        return cls(splits, groups.kind, [Study(cohort.name, str(cohort.root.resolve()), by_run, dict(scans), seen)])

    def write(self, folder: Path, simulated: bool) -> None:
        content: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "simulated": simulated,
            "group": self.group,
            "splits": [asdict(split) for split in self.splits if split.repeat is not None],
            "refit": next((asdict(split) for split in self.splits if split.repeat is None), None),
            "studies": [asdict(study) for study in self.studies],
            "complete": self.complete,
        }
        write_json(folder / "splits.json", content)

    @classmethod
    def read(cls, folder: Path) -> "Provenance | None":
        if not (path := folder / "splits.json").is_file():
            return None
        content = read_json(path)
        check_format(path, content, FORMAT_VERSION)
        splits = [Split(**split) for split in (*content["splits"], content["refit"]) if split]
        return cls(splits, content["group"], [Study(**study) for study in content["studies"]], content["complete"])

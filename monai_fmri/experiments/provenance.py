"""splits.json: who was in which split, and so whom each fit, and any model it started from, has seen."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from monai_fmri.cohorts.groups import Groups
from monai_fmri.cohorts.records import Cohort
from monai_fmri.cohorts.splits import Split, final_split
from monai_fmri.data.look_alikes import alike_ids
from monai_fmri.data.signatures import matches
from monai_fmri.data.store import Store
from monai_fmri.files import check_format, read_json, write_json
from monai_fmri.written import claim_file

FORMAT_VERSION = 2
UNCHECKED = (
    "The model came without a record of its training subjects, so any overlap with these subjects is unchecked; "
    "overlap would inflate the scores."
)


@dataclass(frozen=True)
class Membership:
    """Members are subjects or, if `by_run`, the runs of one `subject`.

    For each split, `seen` lists those that took part in its fit, and `validated` those of them that trained no network.
    `scans` and `signatures` recognise each member's scans.
    """

    name: str | None
    folder: str
    by_run: bool
    scans: dict[str, list[str]]
    seen: dict[str, list[str]]
    validated: dict[str, list[str]] = field(default_factory=dict)
    signatures: dict[str, list[str]] = field(default_factory=dict)
    families: dict[str, str] = field(default_factory=dict)
    subject: str | None = None


class Overlap:
    """Which of a cohort's runs belong to a study's members or their relatives."""

    def __init__(self, study: Membership, cohort: Cohort, store: Store, same_subjects: bool | str) -> None:
        self.study, self.runs = study, cohort.runs
        owner = {scan: member for member, scans in study.scans.items() for scan in scans}
        found = {
            index: owner[one] for index, scan in enumerate(store.scans) for one in scan.fingerprints if one in owner
        }
        signed = [(member, signature) for member, own in study.signatures.items() for signature in own]
        for index, position in matches([scan.signature for scan in store.scans], [text for _, text in signed]):
            found.setdefault(index, signed[position][0])
        self.recognised = set(found)
        # Ids recur across studies, so they count only within one.
        if same_subjects == "auto":
            named_apart = study.name and cohort.name and study.name != cohort.name
            same_subjects = bool(found) or study.folder == str(cohort.root.resolve()) or not named_apart
        ids = {index: run.name if study.by_run else run.subject for index, run in enumerate(cohort.runs)}
        known = {member: member for member in study.scans}
        for pair in [] if study.by_run else alike_ids(sorted({*study.scans, *cohort.subjects})):
            known = {new: old for new, old in (pair, pair[::-1]) if old in study.scans} | known
        by_id = {index: known[name] for index, name in ids.items() if same_subjects and name in known}
        # One recognised scan gives away its subject's other runs.
        subjects = {} if study.by_run else {cohort.runs[index].subject: member for index, member in found.items()}
        self.member_of = (
            by_id | {index: subjects[member] for index, member in ids.items() if member in subjects} | found
        )
        self.is_same_study, self.is_by_run = bool(same_subjects), study.by_run and len(cohort.subjects) == 1
        self.families = {} if self.is_by_run else cohort.participants.families()

    def runs_of(self, members: Collection[str]) -> set[int]:
        runs = {index for index, member in self.member_of.items() if member in members}
        if self.is_by_run or not members:
            return runs
        subjects: set[str | None] = {self.runs[index].subject for index in runs}
        families = {self.families.get(str(subject)) for subject in subjects}
        if self.is_same_study:
            subjects.add(self.study.subject)
            families |= {known.get(member) for member in members for known in (self.families, self.study.families)}
        families.discard(None)
        return {
            index
            for index, run in enumerate(self.runs)
            if run.subject in subjects or self.families.get(run.subject) in families
        }

    def seen(self, split: str) -> set[int]:
        return self.runs_of(set(self.study.seen[split]))

    def trained(self, split: str) -> set[int]:
        return self.runs_of(set(self.study.seen[split]) - set(self.study.validated.get(split, [])))


@dataclass(frozen=True)
class Provenance:
    """`studies` starts with the run's own. `complete` is false if a source model had no record."""

    splits: list[Split]
    group: str
    studies: list[Membership]
    complete: bool = True

    @property
    def final(self) -> str:
        return final_split(self.splits).name

    def overlaps(self, cohort: Cohort, store: Store, same_subjects: bool | str) -> list[Overlap]:
        return [Overlap(study, cohort, store, same_subjects) for study in self.studies]

    @classmethod
    def of(cls, cohort: Cohort, store: Store, groups: Groups, splits: list[Split]) -> "Provenance":
        by_run, scans = groups.kind == "run", defaultdict(list)
        for index, run in groups.runs.items():
            scans[run.name if by_run else run.subject].append(store.scans[index])
        families = {} if by_run else cohort.participants.families()
        study = Membership(
            name=cohort.name,
            folder=str(cohort.root.resolve()),
            by_run=by_run,
            scans={member: [one for scan in own for one in scan.fingerprints] for member, own in scans.items()},
            seen={split.name: groups.members(split.train + split.validation) for split in splits},
            validated={split.name: groups.members(split.validation) for split in splits},
            signatures={member: [scan.signature for scan in own] for member, own in scans.items()},
            families={member: family for member, family in families.items() if member in scans},
            subject=next(iter(groups.runs.values())).subject if by_run else None,
        )
        return cls(splits, groups.kind, [study])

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
        write_json(claim_file(folder, "splits.json"), content)

    @classmethod
    def read(cls, folder: Path) -> "Provenance | None":
        if not (path := folder / "splits.json").is_file():
            return None
        content = read_json(path)
        check_format(path, content, FORMAT_VERSION)
        splits = [Split(**split) for split in (*content["splits"], content["refit"]) if split]
        if content["format_version"] == 1 and content["group"] in ("subject", "run"):
            content["studies"][0]["validated"] = {split.name: split.validation for split in splits}
        return cls(splits, content["group"], [Membership(**study) for study in content["studies"]], content["complete"])

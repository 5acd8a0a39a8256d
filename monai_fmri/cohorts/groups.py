"""Groups: who must stay on one side of every split."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from copy import copy

import numpy as np

from monai_fmri.cohorts.participants import canonical
from monai_fmri.cohorts.samples import Samples
from monai_fmri.errors import InputError

MOST_NAMED, LARGEST_FAMILY = 10, 5
LOOK_ALIKE = "Some ids look like one person"


class Groups:
    """The group of each run: its family if there is a column for it, its subject, the run itself, or any column."""

    def __init__(self, samples: Samples, group: str | None = None) -> None:
        cohort = samples.cohort
        self.runs = {index: cohort.runs[index] for index in sorted({sample.run for sample in samples.items})}
        self.is_default, self.warnings = group is None, list[str]()
        subjects = sorted({run.subject for run in self.runs.values()})
        several = len(subjects) > 1
        family = cohort.participants.family_column() if several else None
        self.kind = str(group or family or ("subject" if several else "run"))
        self._is_of_families = self.is_default or (family is not None and cohort.participants.find(self.kind) == family)
        self._families = cohort.participants.families() if several else {}
        if self.kind == "run" and several:
            raise InputError(
                "`group` run would put one subject on both sides of a split. Set `within_subject` to decode each "
                "subject across their own runs."
            )
        if self.kind == "run":
            self.of_run = {index: run.name for index, run in self.runs.items()}
            return
        of_subject = (
            {name: name for name in subjects} if self.kind == "subject" else self._from_column(samples, subjects)
        )
        self.of_run = {index: of_subject[run.subject] for index, run in self.runs.items()}
        parts = {(self._families[name], of_subject[name]) for name in subjects if name in self._families}
        if len(parts) > len(dict(parts)):
            self.warnings.append(
                f"`group` {self.kind} parts relatives (`{family}`), which inflates the scores. Leave `group` unset."
            )

    def _from_column(self, samples: Samples, subjects: list[str]) -> dict[str, str]:
        participants = samples.cohort.participants
        column = participants.column(self.kind)
        missing = [name for name in subjects if column.get(name) is None]
        if missing and not self._is_of_families:
            raise InputError(
                f"{participants.source}: no `{self.kind}` for {', '.join(missing[:MOST_NAMED])}. Every "
                "subject needs a group."
            )
        spelling = {canonical(value): value for value in column.values() if value is not None}
        # Whoever has no family is a family of one.
        return {name: spelling[canonical(value)] if (value := column.get(name)) else f"sub-{name}" for name in subjects}

    def with_look_alikes(self, pairs: Sequence[tuple[str, str, str]]) -> "Groups":
        """Join the groups of subjects who look like one person, and say so. A `group` that was set is left as it is."""
        of_subject = self.of_subject
        pairs = [pair for pair in pairs if {*pair[:2]} <= {*of_subject} and of_subject[pair[0]] != of_subject[pair[1]]]
        if not pairs:
            return self
        listed = "; ".join(f"{one} and {other}, by their {reason}" for one, other, reason in pairs[:MOST_NAMED])
        listed += f"; and {len(pairs) - MOST_NAMED} more pairs" if len(pairs) > MOST_NAMED else ""
        joined, outcome = copy(self), "`group` parts them, which inflates the scores if they are."
        if self.is_default:
            outcome = "They are kept on one side of every split; `--group subject` parts them."
            for one, other, _ in pairs:
                kept, dropped = sorted((of_subject[one], of_subject[other]))
                of_subject = {name: kept if own == dropped else own for name, own in of_subject.items()}
            joined.of_run = {index: of_subject[run.subject] for index, run in self.runs.items()}
        joined.warnings = [*self.warnings, f"{LOOK_ALIKE}: {listed}. {outcome}"]
        return joined

    @property
    def names(self) -> list[str]:
        return sorted(set(self.of_run.values()))

    @property
    def of_subject(self) -> dict[str, str]:
        """Meaningless where the groups are runs."""
        return {run.subject: self.of_run[index] for index, run in self.runs.items()}

    def of(self, runs: Iterable[int]) -> np.ndarray:
        return np.array([self.of_run[run] for run in runs])

    def units_of(self, runs: Iterable[int]) -> list[str]:
        """What a permutation moves whole: the groups, unless they are as large as sites, and else families or
        subjects."""
        sizes = list(Counter(self.of_subject.values()).values())
        if self._is_of_families or np.median(sizes) <= LARGEST_FAMILY:
            return self.of(runs).tolist()
        return [self._families.get(name := self.runs[run].subject, f"sub-{name}") for run in runs]

    def holding(self, runs: Collection[int]) -> set[str]:
        return {name for index, name in self.of_run.items() if index in runs}

    def members(self, names: Collection[str]) -> list[str]:
        """Who is in these groups: subjects, or runs where there is one subject."""
        wanted = set(names)
        runs = [run for index, run in self.runs.items() if self.of_run[index] in wanted]
        return sorted({run.name if self.kind == "run" else run.subject for run in runs})

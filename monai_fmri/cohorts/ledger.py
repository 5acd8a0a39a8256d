"""The account of a job's data: every image, run, subject and event that was found is used, or left out for a reason."""

from collections import Counter
from dataclasses import dataclass

from monai_fmri.cohorts.records import WITH_ITS_RUN, Cohort, LeftOut
from monai_fmri.cohorts.samples import Samples
from monai_fmri.files import Json

UNITS = ("subject", "run", "image", "event")
LARGE_LOSS = 0.1
# What the user asked for, and what holds nothing to use, is no loss.
NO_LOSS = ("not among the chosen", "removed by", "left out by", "a filler", "seen in the model's", "another version")


@dataclass(frozen=True)
class Ledger:
    """For each unit, `found` is `used` plus what `left_out` holds. Other units in `left_out` are remarks."""

    found: dict[str, int]
    used: dict[str, int]
    left_out: LeftOut

    @classmethod
    def of(cls, cohort: Cohort, samples: Samples | None = None) -> "Ledger":
        """Without `samples`, every wanted event counts as used."""
        ledger = cls._of_runs(cohort, samples)
        return ledger._of_maps(cohort, samples) if cohort.holds_maps else ledger

    def _of_maps(self, cohort: Cohort, samples: Samples | None) -> "Ledger":
        """A list's rows were left out as runs, and cases as events. Both are maps."""
        left_out = LeftOut({key: count for key, count in self.left_out.items() if key[0] == "subject"})
        for source, unit in ((cohort.left_out, "run"), (samples.left_out if samples else {}, "event")):
            left_out.update({("map", *key[1:]): count for key, count in source.items() if key[0] == unit})
        found, used = ({"subject": own["subject"], "map": own["event"]} for own in (self.found, self.used))
        return Ledger(found, used, left_out)

    @classmethod
    def _of_runs(cls, cohort: Cohort, samples: Samples | None) -> "Ledger":
        left_out, runs = LeftOut(cohort.left_out), cohort.runs
        events = sum(event.wanted for run in runs for event in run.events)
        if samples is not None:
            left_out.update(samples.left_out)
            with_samples = {sample.run for sample in samples.items}
            for index, run in enumerate(cohort.runs):
                if index not in with_samples:
                    left_out.add("run", samples.reasons.get(index, "none of its events is left"), run.subject)
            runs = [run for index, run in enumerate(cohort.runs) if index in with_samples]
            if not samples.is_sliding:
                events = sum(sample.event.count for sample in samples.items)
        if cohort.found.n_entries > len(runs):
            left_out.add("image", WITH_ITS_RUN, count=cohort.found.n_entries - len(runs))
        subjects, reasons = {run.subject for run in runs}, dict[str, Counter[str]]()
        for (unit, reason, subject), count in left_out.items():
            if unit == "run":
                reasons.setdefault(subject, Counter())[reason] += count
        for subject in sorted(cohort.found.subjects - subjects):
            own = [reason for reason, _ in reasons.get(subject, Counter()).most_common()] or ["no scans"]
            left_out.add("subject", min(own, key=lambda reason: reason.startswith(NO_LOSS)), subject)
        found = (len(cohort.found.subjects), cohort.found.runs, cohort.found.images, cohort.found.events)
        used = (len(subjects), len(runs), len(runs), events)
        return cls(dict(zip(UNITS, found, strict=True)), dict(zip(UNITS, used, strict=True)), left_out)

    def reasons(self, unit: str) -> dict[str, Counter[str]]:
        """For each reason, the count by class or subject."""
        return {reason: counts for (own, reason), counts in self.left_out.by_reason().items() if own == unit}

    def remarks(self) -> list[str]:
        return LeftOut({key: count for key, count in self.left_out.items() if key[0] not in self.found}).lines()

    def lines(self) -> list[str]:
        lines = []
        for unit in self.found:
            lines.append(f"{unit.capitalize()}s: {self.found[unit]} found, {self.used[unit]} used")
            lines += [
                f"  {counts.total()} left out: {reason}{_some(counts)}" for reason, counts in self.reasons(unit).items()
            ]
        return lines + [f"Also {line}" for line in self.remarks()]

    def large_losses(self) -> list[str]:
        """As in "5 of 12 runs", for each unit that lost over a tenth unasked."""
        losses = []
        for unit in (unit for unit in self.found if unit != "image"):
            lost = sum(
                counts.total() for reason, counts in self.reasons(unit).items() if not reason.startswith(NO_LOSS)
            )
            if lost > LARGE_LOSS * (lost + self.used[unit]):
                losses.append(f"{lost} of {lost + self.used[unit]} {unit}s")
        return losses

    def to_dict(self) -> Json:
        return {
            unit: {
                "found": self.found[unit],
                "used": self.used[unit],
                "left_out": {reason: counts.total() for reason, counts in self.reasons(unit).items()},
            }
            for unit in self.found
        }


def _some(counts: Counter[str], most: int = 6) -> str:
    names = [name for name in counts if name]
    return f" ({', '.join(names[:most])}{', ...' if len(names) > most else ''})" if names else ""

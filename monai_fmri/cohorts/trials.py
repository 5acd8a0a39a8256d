"""Cut the frames of each trial, and give each subject an outcome."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monai_fmri.cohorts.censoring import censored_frames, moved_frames
from monai_fmri.cohorts.participants import canonical
from monai_fmri.cohorts.records import Cohort, LeftOut
from monai_fmri.cohorts.samples import Sample, Samples, fitted
from monai_fmri.errors import InputError

MOTION_REASON = "a frame is flagged for motion"
YES_OVER_NO = ({"1": 1, "0": 0}, {"yes": 1, "no": 0}, {"y": 1, "n": 0}, {"true": 1, "false": 0}, {"t": 1, "f": 0})
NEGATIONS = ("non", "no", "not", "un")


def cut_trials(
    cohort: Cohort,
    *,
    trial_types: Sequence[str],
    cue_offsets: Sequence[float],
    probe_offsets: Sequence[float],
    probe_delay: float = 6.0,
    delay: float = 0.0,
    motion_threshold: float | None = None,
    confounds: object = None,
    keep_absent_types: bool = False,
) -> Samples:
    """The frames nearest the offsets, in seconds, after each cue and probe. A sample's label is its trial type.

    Where only trial onsets are recorded, the probe's frames start `probe_delay` seconds after the onset.
    """
    _check_one_session(cohort)
    present = {event.label for run in cohort.runs for event in run.events if event.wanted}
    types = [name for name in trial_types if name in present or keep_absent_types]
    if not types:
        raise InputError(f"{cohort.root}: no trial has a type among {', '.join(trial_types)}. Check `trial_types`.")
    items, left_out = [], LeftOut()
    for index, run in enumerate(cohort.runs):
        unusable = censored_frames(run, confounds) | moved_frames(run, motion_threshold)
        for event in (event for event in run.events if event.wanted):
            probe = event.onset + probe_delay if event.probe is None else event.probe
            times = np.concatenate([event.onset + np.array(cue_offsets), probe + np.array(probe_offsets)]) + delay
            if event.label not in types:
                left_out.add("event", "not among the chosen trial types", event.label)
            elif (frames := fitted(run.frames_at(times), run.n_frames)) is None:
                left_out.add("event", "its frames do not fit in the run", event.label)
            elif unusable[frames.min() : frames.max() + 1].any():
                left_out.add("event", MOTION_REASON, run.subject)
            else:
                items.append(Sample(index, run.subject, event, frames, types.index(str(event.label))))
    timing = {
        "trial_types": types,
        "cue_offsets": list(cue_offsets),
        "probe_offsets": list(probe_offsets),
        "probe_delay": probe_delay,
        "delay": delay,
        "motion_threshold": motion_threshold,
    }
    return Samples(cohort, items, types, timing, len(cue_offsets) + len(probe_offsets), left_out)


def _check_one_session(cohort: Cohort) -> None:
    sessions = defaultdict(set)
    for run in cohort.runs:
        sessions[run.subject].add(run.entry.session or "")
    for subject, names in sessions.items():
        if len(names) > 1:
            raise InputError(
                f"{cohort.root}: subject {subject} has several sessions ({', '.join(sorted(names))}), and a scan made "
                "after treatment gives the outcome away. Name the baseline with `session`."
            )


@dataclass(frozen=True)
class Outcomes:
    """`of` is 1 for the positive outcome. `classes` are the negative and the positive value, as the table has them."""

    of: dict[str, int]
    classes: list[str]
    left_out: LeftOut


def read_outcomes(
    trials: Samples, target: str | None, positive: str | None = None, like: list[str] | None = None
) -> Outcomes:
    """`like` holds a trained model's classes, which these outcomes must match."""
    cohort = trials.cohort
    if target is None:
        cohort.participants.read()
        columns = ", ".join(cohort.participants.values) or "none found"
        raise InputError(f"set `target` to the participants.tsv column to predict (columns: {columns}).")
    source, column = cohort.participants.source, cohort.participants.column(str(target))
    scanned, with_trials, left_out = set(cohort.subjects), {sample.subject for sample in trials.items}, LeftOut()
    if not scanned & set(column):
        raise InputError(
            f"{source}: none of its subjects ({', '.join(list(column)[:3])}) has scans "
            f"({', '.join(sorted(scanned)[:3])}). The ids must match as text, leading zeros included."
        )
    given = {}
    for subject in sorted(scanned | set(column)):
        if subject not in scanned:
            left_out.add("subject", "in the table, but with no usable scans", subject)
        elif subject not in column:
            left_out.add("subject", "scanned, but not in the table", subject)
        elif (value := column[subject]) is None:
            left_out.add("subject", f"no `{target}`", subject)
        elif subject not in with_trials:
            left_out.add("subject", "no usable trial", subject)
        else:
            given[subject] = value
    spelling = {canonical(value): value for value in reversed(given.values())}
    counts = Counter(map(canonical, given.values()))
    if len(counts) != 2:
        listed = ", ".join(f"{spelling[value]!r} ({count})" for value, count in counts.most_common(6)) or "none"
        raise InputError(f"{source}: `{target}` must take two values among the usable subjects, but has: {listed}.")
    if like and positive is None:
        known = [canonical(name) for name in like]
        if set(known) == set(counts):
            positive = like[1]
        elif not all(any(set(values) == set(meaning) for meaning in YES_OVER_NO) for values in (known, counts)):
            raise InputError(
                f"{source}: `{target}` has other values than the model's ({', '.join(like)}). Set `positive`."
            )
        else:
            same = _negative_then_positive(known, None, "").index(known[1])
            positive = _negative_then_positive(list(counts), None, "")[same]
    ordered = _negative_then_positive(list(counts), positive, f"{source}: `{target}`")
    of = {subject: ordered.index(canonical(value)) for subject, value in given.items()}
    return Outcomes(of, [spelling[value] for value in ordered], left_out)


def _negative_then_positive(values: list[str], positive: str | None, where: str) -> list[str]:
    if positive is not None:
        if canonical(str(positive)) not in values:
            raise InputError(f"{where} has no value {positive!r}. Set `positive` to {' or '.join(values)}.")
        return sorted(values, key=lambda value: value == canonical(str(positive)))
    for meaning in YES_OVER_NO:
        if set(values) == set(meaning):
            return sorted(values, key=meaning.__getitem__)
    return sorted(values, key=lambda value: (not value.startswith(NEGATIONS), value))

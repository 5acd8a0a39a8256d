"""Cut the frames of each trial."""

from collections import defaultdict
from collections.abc import Sequence

from monai_fmri.cohorts.censoring import censored_frames, moved_frames
from monai_fmri.cohorts.records import Cohort, LeftOut
from monai_fmri.cohorts.samples import Sample, Samples, TrialTiming
from monai_fmri.errors import InputError
from monai_fmri.images.frames import fitted, trial_frames

MOTION_REASON = "a frame is flagged for motion"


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
) -> Samples[TrialTiming]:
    """The frames nearest the offsets, in seconds, after each cue and probe. A sample's label is its trial type.

    Where only trial onsets are recorded, the probe's frames start `probe_delay` seconds after the onset.
    """
    if cohort.holds_maps:
        raise InputError(f"{cohort.root}: lists ready-made maps, but trials need runs with events.")
    check_one_session(cohort)
    present = {event.label for run in cohort.runs for event in run.events if event.wanted}
    types = [name for name in trial_types if name in present or keep_absent_types]
    if not types:
        raise InputError(f"{cohort.root}: no trial has a type among {', '.join(trial_types)}. Check `trial_types`.")
    items, left_out = [], LeftOut()
    for index, run in enumerate(cohort.runs):
        unusable = censored_frames(run, confounds) | moved_frames(run, motion_threshold)
        shift = delay - run.entry.start_time
        for event in (event for event in run.events if event.wanted):
            probe = event.onset + probe_delay if event.probe is None else event.probe
            wanted = trial_frames(event.onset + shift, probe + shift, cue_offsets, probe_offsets, run.repetition_time)
            if event.label not in types:
                left_out.add("event", "not among the chosen trial types", event.label)
            elif (frames := fitted(wanted, run.n_frames)) is None:
                left_out.add("event", "its frames do not fit in the run", event.label)
            elif unusable[frames.min() : frames.max() + 1].any():
                left_out.add("event", MOTION_REASON, run.subject)
            else:
                items.append(Sample(index, run.subject, event, frames, types.index(str(event.label))))
    timing = TrialTiming(types, list(cue_offsets), list(probe_offsets), probe_delay, delay, motion_threshold)
    return Samples(cohort, items, types, timing, len(cue_offsets) + len(probe_offsets), left_out)


def check_one_session(cohort: Cohort) -> None:
    sessions = defaultdict(set)
    for run in cohort.runs:
        sessions[run.subject].add(run.entry.session or "")
    for subject, names in sessions.items():
        if len(names) > 1:
            raise InputError(
                f"{cohort.root}: subject {subject} has several sessions ({', '.join(sorted(names))}), and a scan made "
                "after treatment gives the outcome away. Name the baseline with `session`."
            )

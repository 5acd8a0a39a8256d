"""Cut the samples of subjects: the frames of each trial, a resting run, or a ready-made map."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from monai_fmri.cohorts.censoring import censored_frames, moved_frames
from monai_fmri.cohorts.records import Cohort, Event, LeftOut, Run
from monai_fmri.cohorts.samples import Sample, Samples, TrialTiming
from monai_fmri.errors import InputError
from monai_fmri.images.frames import fitted, trial_frames

MOTION_REASON = "a frame is flagged for motion"
MOST_TYPES = 50
# For connectivity. Below about 30 s, slow fluctuations make correlations spurious (Leonardi and Van De Ville 2015).
FEWEST_FRAMES, FEWEST_SECONDS = 30, 30.0
# The event of a sample that is a whole run. It stands for none in the ledger.
WHOLE_RUN = Event(0.0, 0.0, None, count=0)


def cut_trials(
    cohort: Cohort,
    *,
    trial_types: Sequence[str] | None,
    cue_offsets: Sequence[float],
    probe_offsets: Sequence[float],
    probe_delay: float = 6.0,
    delay: float = 0.0,
    motion_threshold: float | None = None,
    confounds: object = None,
    keep_absent_types: bool = False,
    whole_runs: bool = False,
) -> Samples[TrialTiming]:
    """The frames nearest the offsets, in seconds, after each cue and probe. A sample's label is its trial type.

    Where only trial onsets are recorded, the probe's frames start `probe_delay` seconds after the onset. Without
    `trial_types` all are used, the most frequent first. With `whole_runs`, a run that has no trial is one sample.
    """
    check_one_session(cohort)
    present = Counter(str(event.label) for run in cohort.runs for event in run.events if event.wanted)
    listed = sorted(present, key=lambda name: (-present[name], name)) if trial_types is None else trial_types
    types = [name for name in listed if name in present or keep_absent_types]
    if not types and (listed or not whole_runs):
        raise InputError(f"{cohort.root}: no trial has a type among {', '.join(listed) or 'any'}. Check `trial_types`.")
    if len(types) > MOST_TYPES:
        raise InputError(
            f"{cohort.root}: {len(types)} trial types, past the limit of {MOST_TYPES}. Choose or merge them with "
            "`conditions`, or set `label_column`."
        )
    timing = TrialTiming(types, [*cue_offsets], [*probe_offsets], probe_delay, delay, motion_threshold, whole_runs)
    samples = Samples(cohort, [], types, timing, len(cue_offsets) + len(probe_offsets))
    for index, run in enumerate(cohort.runs):
        unusable = censored_frames(run, confounds) | moved_frames(run, motion_threshold)
        trials = list(_trials_of(index, run, timing, unusable, samples.left_out))
        if not trials and whole_runs and not run.maps:
            if (~unusable).sum() < FEWEST_FRAMES:
                samples.reasons[index] = f"fewer than {FEWEST_FRAMES} usable frames"
            else:
                trials = [Sample(index, run.subject, WHOLE_RUN, np.empty(0, int), -1)]
        samples.items += trials
    return samples


def _trials_of(index: int, run: Run, timing: TrialTiming, unusable: np.ndarray, left_out: LeftOut) -> Iterator[Sample]:
    shift = timing.delay - run.entry.start_time
    for event in (event for event in run.events if event.wanted):
        probe = event.onset + timing.probe_delay if event.probe is None else event.probe
        offsets = ([0.0], []) if run.maps else (timing.cue_offsets, timing.probe_offsets)
        wanted = trial_frames(event.onset + (0 if run.maps else shift), probe + shift, *offsets, run.repetition_time)
        if event.label not in timing.trial_types:
            left_out.add("event", "not among the chosen trial types", event.label)
        elif (frames := fitted(wanted, run.n_frames)) is None:
            left_out.add("event", "its frames do not fit in the run", event.label)
        elif unusable[frames.min() : frames.max() + 1].any():
            left_out.add("event", MOTION_REASON, run.subject)
        else:
            yield Sample(index, run.subject, event, frames, timing.trial_types.index(str(event.label)))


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

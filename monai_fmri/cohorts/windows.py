"""Cut a window of frames for each event."""

import numpy as np

from monai_fmri.cohorts.blocks import come_in_blocks, merged_blocks
from monai_fmri.cohorts.censoring import censored_frames
from monai_fmri.cohorts.design import HAEMODYNAMIC_TAIL, SHORTEST_RESPONSE, responding
from monai_fmri.cohorts.records import Cohort, Event, LeftOut
from monai_fmri.cohorts.samples import Sample, Samples, WindowTiming, by_run
from monai_fmri.errors import InputError
from monai_fmri.images.frames import event_frames, fitted, window_frames
from monai_fmri.words import counted

RAPID_OVERLAP = 0.35
MAX_CLASSES = 200


def cut_windows(
    cohort: Cohort,
    *,
    window: float | None = None,
    delay: float = 0.0,
    merge_gap: float | None = 2.0,
    confounds: object = None,
    whole_events: int | None = None,
    frame_interval: float | None = None,
    blocks: bool | None = False,
    event_duration: float | None = None,
    short_duration: float | None = None,
    classes: list[str] | None = None,
) -> Samples[WindowTiming]:
    """Give every event the same number of real frames, covering `window` seconds from `delay` after its onset.

    `whole_events` is the paper's protocol instead: each sample holds all the frames of its event, and transforms
    loop and cut it to that many. The arguments after it come from a trained model: whether it saw joined `blocks`
    (None if unknown), the median duration of a row of its tables, and the duration that nine in ten cases reached.
    """
    if cohort.holds_maps:
        return _one_frame_each(cohort, classes, is_cut=bool(whole_events or delay or window not in (None, 1)))
    blocks = merge_gap is not None and come_in_blocks(cohort.runs, merge_gap, expected=blocks is not False)
    cases = [merged_blocks(run.events, merge_gap if blocks else None) for run in cohort.runs]
    rows = [event for run in cohort.runs for event in run.events if event.wanted]
    if event_duration is None:
        event_duration = float(np.median([event.duration for event in rows] or [0]))
    if short_duration is None:
        durations = [case.duration for own in cases for case in own]
        short_duration = float(np.quantile(durations or [0], 0.1, method="lower"))
    # The longest repetition time, so that no window repeats a frame.
    frame_interval = frame_interval or max(run.repetition_time for run in cohort.runs)
    if window is None:
        least = max(short_duration, SHORTEST_RESPONSE - max(delay, 0))
        window = max(short_duration + HAEMODYNAMIC_TAIL, least)
        window = window if whole_events else _shortened(window, least, frame_interval, _room(cohort, cases, delay))
    names = classes or sorted({event.label for event in rows if event.label is not None})
    n_frames = whole_events or max(1, int(window / frame_interval + 0.5))
    label_of = {name: index for index, name in enumerate(names)}
    items, left_out = [], LeftOut()
    for index, (run, events) in enumerate(zip(cohort.runs, cases, strict=True)):
        censored = censored_frames(run, confounds)
        for event in events:
            start = event.onset + delay - run.entry.start_time
            if whole_events:
                wanted = event_frames(start, event.duration, frame_interval, run.repetition_time, run.n_frames)
            else:
                wanted = window_frames(start, min(n_frames, 50 * run.n_frames), frame_interval, run.repetition_time)
            if (frames := fitted(wanted, run.n_frames)) is None:
                left_out.add("event", "its window does not fit in the run", event.label, event.count)
            elif censored[frames].mean() > 0.5:
                left_out.add("event", "most of its frames are censored", event.label, event.count)
            else:
                items.append(Sample(index, run.subject, event, frames, label_of.get(event.label or "", -1)))
    timing = WindowTiming(
        window, delay, merge_gap, whole_events, frame_interval, blocks, event_duration, short_duration
    )
    samples = Samples(cohort, items, names, timing, n_frames, left_out, _overlap(cohort, items))
    if blocks:
        samples.notes.append(
            f"Stimuli of one class follow each other far more often than by chance, so {len(rows)} events were joined "
            f"into {sum(map(len, cases))} blocks."
        )
    if classes is None:
        _check_classes(samples)
    return samples


def _room(cohort: Cohort, cases: list[list[Event]], delay: float) -> np.ndarray:
    """For each case, the seconds from its window's start to its run's end, with the frame that it may move by."""
    ends = [run.entry.start_time + (run.n_frames + 1) * run.repetition_time for run in cohort.runs]
    return np.array([end - case.onset - delay for end, own in zip(ends, cases, strict=True) for case in own])


def _shortened(window: float, least: float, interval: float, room: np.ndarray) -> float:
    """The window that keeps the most frames in all, down to `least` seconds: a shorter tail may save whole cases."""
    counts = np.arange(max(1, int(window / interval + 0.5)), max(1, int(least / interval + 0.5)) - 1, -1)
    kept = [count * np.sum(room / interval + 0.5 >= count + 1e-3) for count in counts]
    return float(counts[best] * interval) if (best := int(np.argmax(kept))) else window


def _one_frame_each(cohort: Cohort, classes: list[str] | None, is_cut: bool) -> Samples[WindowTiming]:
    if is_cut:
        raise InputError(
            f"{cohort.root}: these are ready-made maps, to which `window`, `delay` and paper.json do not apply."
        )
    names = classes or sorted({event.label for run in cohort.runs for event in run.events if event.label is not None})
    label_of: dict[str | None, int] = {name: index for index, name in enumerate(names)}
    items = [
        Sample(index, run.subject, event, np.array([frame]), label_of.get(event.label, -1))
        for index, run in enumerate(cohort.runs)
        for frame, event in enumerate(run.events)
    ]
    samples = Samples(cohort, items, names, WindowTiming(1.0, 0.0, None, None, 1.0, False, 0.0, 0.0), 1)
    if classes is None:
        _check_classes(samples)
    return samples


def sliding_windows(
    cohort: Cohort, *, classes: list[str], n_frames: int, timing: WindowTiming
) -> Samples[WindowTiming]:
    """A window from every frame, each with the onset that an event would need to have to own it."""
    items, reasons = [], {}
    for index, run in enumerate(cohort.runs):
        steps = window_frames(0, n_frames, timing.frame_interval, run.repetition_time)
        if steps[-1] >= run.n_frames:
            reasons[index] = "shorter than the model's window"
        for start, time in enumerate(run.frame_times[: max(run.n_frames - steps[-1], 0)]):
            event = Event(round(float(time) - timing.delay, 6), timing.window, None)
            items.append(Sample(index, run.subject, event, start + steps, -1))
    return Samples(cohort, items, classes, timing, n_frames, reasons=reasons, is_sliding=True)


def is_rapid(samples: Samples) -> bool:
    return samples.overlap > RAPID_OVERLAP


def _overlap(cohort: Cohort, items: list[Sample]) -> float:
    """The mean share of a window's frames that hold the response to some other event, wanted or not."""
    shares = []
    for index, positions in by_run(items).items():
        run = cohort.runs[index]
        active, onsets = responding(run), np.array([event.onset for event in run.events])
        for sample in (items[position] for position in positions):
            # An event that starts within a case, such as its button press, is part of it.
            since = onsets - sample.event.onset
            is_other = (since < -1e-6) | (since > max(sample.event.duration - 1e-6, 1e-6))
            shares.append(active[sample.frames][:, is_other].any(axis=1).mean())
    return float(np.mean(shares)) if shares else 0.0


def _check_classes(samples: Samples) -> None:
    root, counts = samples.cohort.root, samples.counts()
    if not 2 <= len(counts) <= MAX_CLASSES:
        raise InputError(
            f"{root}: the events have {counted(len(counts), 'class')} ({', '.join(samples.classes[:8])}), and "
            f"decoding needs "
            f"2 to {MAX_CLASSES}. Check `label_column` and `conditions`; `--label_column task` tells tasks apart."
        )
    if empty := [name for name, count in counts.items() if not count]:
        raise InputError(
            f"{root}: no window of {samples.timing.window:g} s fits in its run for {', '.join(empty)}. Shorten "
            "`window` or `delay`, or leave the class out with `conditions`."
        )

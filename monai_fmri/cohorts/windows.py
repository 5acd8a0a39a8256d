"""Cut a window of frames for each event."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from monai_fmri.cohorts.records import Cohort, Event, LeftOut, Run
from monai_fmri.cohorts.samples import Sample, Samples, by_run, fitted
from monai_fmri.errors import InputError

HAEMODYNAMIC_TAIL = 6.0
RAPID_OVERLAP = 0.35
MAX_CLASSES = 200


def merged_blocks(events: tuple[Event, ...], gap: float | None) -> list[Event]:
    """Join neighbours of one class that are at most `gap` seconds apart. Any other class between them parts them."""
    blocks: list[Event] = []
    is_open = False
    for event in events:
        if not event.wanted:
            is_open = is_open and (event.label is None or event.label == blocks[-1].label)
            continue
        last = blocks[-1] if is_open and gap is not None and event.label is not None else None
        if last and last.label == event.label and event.onset - last.onset - last.duration <= (gap or 0) + 1e-6:
            blocks[-1] = replace(last, duration=max(last.duration, event.onset + event.duration - last.onset))
        else:
            blocks.append(event)
        is_open = True
    return blocks


def window_frames(run: Run, onset: float, n_frames: int, frame_interval: float, delay: float) -> np.ndarray:
    """The run's frames nearest to `n_frames` evenly spaced times, the first of them `delay` after `onset`."""
    steps = np.floor(np.arange(n_frames) * frame_interval / run.repetition_time + 0.5).astype(np.int64)
    return run.frames_at(onset + delay) + steps


def cut_windows(
    cohort: Cohort,
    *,
    window: float | None = None,
    delay: float = 0.0,
    merge_gap: float | None = 2.0,
    whole_events: int | None = None,
    frame_interval: float | None = None,
    classes: list[str] | None = None,
) -> Samples:
    """Give every event the same number of real frames, covering `window` seconds from `delay` after its onset.

    `whole_events` is the paper's protocol instead: each sample holds all the frames of its event, and transforms
    loop and cut it to that many. `frame_interval` and `classes` come from a trained model.
    """
    blocks = [merged_blocks(run.events, merge_gap) for run in cohort.runs]
    durations = defaultdict(list)
    for event in (event for events in blocks for event in events if event.label is not None):
        durations[str(event.label)].append(event.duration)
    # The longest repetition time, so that no window repeats a frame.
    frame_interval = frame_interval or max(run.repetition_time for run in cohort.runs)
    names = classes or sorted(durations)
    if window is None:
        window = min(float(np.median(lengths)) for lengths in durations.values()) + HAEMODYNAMIC_TAIL
    n_frames = whole_events or max(1, int(window / frame_interval + 0.5))
    label_of = {name: index for index, name in enumerate(names)}
    items, left_out = [], LeftOut()
    for index, (run, events) in enumerate(zip(cohort.runs, blocks, strict=True)):
        for event in events:
            count = max(1, int(event.duration / frame_interval + 1e-6)) if whole_events else n_frames
            wanted = window_frames(run, event.onset, min(count, run.n_frames * 50), frame_interval, delay)
            if whole_events and 0 <= wanted[0] < run.n_frames:
                wanted = wanted[wanted < run.n_frames]
            if (frames := fitted(wanted, run.n_frames)) is None:
                left_out.add("event", "its window does not fit in the run", event.label)
            else:
                items.append(Sample(index, run.subject, event, frames, label_of.get(event.label or "", -1)))
    timing = {
        "window": window,
        "delay": delay,
        "merge_gap": merge_gap,
        "whole_events": whole_events,
        "frame_interval": frame_interval,
    }
    samples = Samples(cohort, items, names, timing, n_frames, left_out, _overlap(items))
    if classes is None:
        _check_classes(samples)
    return samples


def sliding_windows(cohort: Cohort, *, classes: list[str], n_frames: int, timing: dict) -> Samples:
    """A window from every frame, each with the onset that an event would need to have to own it."""
    items, left_out = [], LeftOut()
    for index, run in enumerate(cohort.runs):
        steps = window_frames(run, run.entry.start_time, n_frames, timing["frame_interval"], 0)
        if steps[-1] >= run.n_frames:
            left_out.add("run", "shorter than the model's window", run.subject)
        for start, time in enumerate(run.frame_times[: max(run.n_frames - steps[-1], 0)]):
            event = Event(round(float(time) - timing["delay"], 6), timing["window"], None)
            items.append(Sample(index, run.subject, event, start + steps, -1))
    return Samples(cohort, items, classes, timing, n_frames, left_out)


def is_rapid(samples: Samples) -> bool:
    return samples.overlap > RAPID_OVERLAP


def _overlap(items: list[Sample]) -> float:
    """The mean share of a window's frames that also lie in a window of another class."""
    shares = []
    for positions in by_run(items).values():
        samples = [items[position] for position in positions]
        owners = defaultdict(set)
        for sample in samples:
            for frame in sample.frames.tolist():
                owners[frame].add(sample.label)
        shares += [np.mean([len(owners[frame]) > 1 for frame in sample.frames.tolist()]) for sample in samples]
    return float(np.mean(shares)) if shares else 0.0


def _check_classes(samples: Samples) -> None:
    root, counts = samples.cohort.root, samples.counts()
    if not 2 <= len(counts) <= MAX_CLASSES:
        raise InputError(
            f"{root}: the events have {len(counts)} class(es) ({', '.join(samples.classes[:8])}), and decoding needs "
            f"2 to {MAX_CLASSES}. Check `label_column` and `conditions`."
        )
    if empty := [name for name, count in counts.items() if not count]:
        raise InputError(
            f"{root}: no window of {samples.timing['window']:g} s fits in its run for {', '.join(empty)}. Shorten "
            "`window` or `delay`, or leave the class out with `conditions`."
        )

"""Stimuli that a table lists one by one, joined into the blocks in which they were shown.

This is the one step in which labels shape an input. Applied to trials in random order it would give the frequent class
longer cases, so it is decided once for the cohort, and only for an order that shuffled labels would never give.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from scipy import stats

from monai_fmri.cohorts.records import Event, Run

# Two classes in blocks of six with no rest between them just reach this.
TIMES_FEWER_CHANGES = 3
LEVEL = 0.001


def _with_previous(events: Sequence[Event], gap: float) -> Iterator[tuple[Event, Event | None]]:
    """Each wanted event, and the one before it unless more than `gap` seconds or another class lies between."""
    previous, end = None, 0.0
    for event in events:
        if event.wanted:
            is_close = previous is not None and event.label is not None and event.onset - end <= gap + 1e-6
            yield event, previous if is_close else None
            continues = is_close and previous is not None and previous.label == event.label
            end = max(end, event.onset + event.duration) if continues else event.onset + event.duration
            previous = event if event.label is not None else None
        elif previous and event.label not in (None, previous.label):
            previous = None


def come_in_blocks(runs: Sequence[Run], gap: float, expected: bool = False) -> bool:
    """Whether neighbouring events change class far less often than they would with shuffled labels.

    That must also be significant, unless blocks are `expected` because a model was trained on them.
    """
    pairs = [(event, previous) for run in runs for event, previous in _with_previous(run.events, gap)]
    changes = [event.label != previous.label for event, previous in pairs if previous]
    if not changes:
        return False
    counts = Counter(event.label for event, _ in pairs if event.label is not None)
    by_chance = 1 - sum((count / counts.total()) ** 2 for count in counts.values())
    is_far_fewer = TIMES_FEWER_CHANGES * sum(changes) <= by_chance * len(changes) + 1e-9
    return is_far_fewer and (expected or bool(stats.binom.cdf(sum(changes), len(changes), by_chance) < LEVEL))


def merged_blocks(events: Sequence[Event], gap: float | None) -> list[Event]:
    """The wanted events, with neighbours of one class joined if they are at most `gap` seconds apart."""
    if gap is None:
        return [event for event in events if event.wanted]
    blocks: list[Event] = []
    for event, previous in _with_previous(events, gap):
        if previous and previous.label == event.label:
            last = blocks[-1]
            duration = max(last.duration, event.onset + event.duration - last.onset)
            blocks[-1] = replace(last, duration=duration, count=last.count + 1)
        else:
            blocks.append(event)
    return blocks

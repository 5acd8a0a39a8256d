"""Stimuli that a table lists one by one, joined into the blocks in which they were shown.

This is the one step in which labels shape an input. Applied to trials in random order it would give the frequent class
longer cases, so it is decided once for the cohort, and only for an order that shuffled labels would never give.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import stats

from monai_fmri.cohorts.records import Event, Run

# Two classes in blocks of six with no rest between them just reach this.
TIMES_FEWER_CHANGES = 3
LEVEL = 0.001
FEWEST_TO_TELL = 4


def _with_previous(events: Sequence[Event], gap: float) -> Iterator[tuple[Event, Event | None]]:
    """Each wanted event, and the one before it unless more than `gap` seconds lie between."""
    previous, end = None, 0.0
    for event in events:
        if event.wanted:
            is_close = previous is not None and event.label is not None and event.onset - end <= gap + 1e-6
            yield event, previous if is_close else None
            continues = is_close and previous is not None and previous.label == event.label
            end = max(end, event.onset + event.duration) if continues else event.onset + event.duration
            previous = event if event.label is not None else None


def come_in_blocks(runs: Sequence[Run], gap: float, expected: bool = False) -> bool:
    """Whether neighbouring events change class far less often than they would with each run's labels shuffled.

    That must also be significant, unless blocks are `expected` because a model was trained on them.
    """
    by_run = [list(_with_previous(run.events, gap)) for run in runs]
    mixed = [pairs for pairs in by_run if len({event.label for event, _ in pairs} - {None}) > 1]
    # Where each run holds one class, labels were drawn for whole runs, and joining does not depend on them.
    counted = [_changes(pairs) for pairs in mixed or [[pair for pairs in by_run for pair in pairs]]]
    neighbours, changes, by_chance = np.array(counted).T
    if not neighbours.sum():
        return False
    looks_shuffled = (by_chance >= FEWEST_TO_TELL) & (changes > 2 / 3 * by_chance)
    if neighbours[looks_shuffled].sum() > neighbours.sum() / 10:
        return False
    is_far_fewer = TIMES_FEWER_CHANGES * changes.sum() <= by_chance.sum() + 1e-9
    p_value = stats.binom.cdf(changes.sum(), int(neighbours.sum()), by_chance.sum() / neighbours.sum())
    return bool(is_far_fewer and (expected or p_value < LEVEL))


def _changes(pairs: list[tuple[Event, Event | None]]) -> tuple[int, int, float]:
    """How many neighbours there are, how many differ in class, and how many would by chance."""
    differ = [event.label != previous.label for event, previous in pairs if previous]
    counts = Counter(event.label for event, _ in pairs if event.label is not None)
    return len(differ), sum(differ), len(differ) * (1 - sum((n / counts.total()) ** 2 for n in counts.values()))


def merged_blocks(events: Sequence[Event], gap: float | None) -> list[Event]:
    """The wanted events, with neighbours of one class joined if they are at most `gap` seconds apart."""
    if gap is None:
        return [event for event in events if event.wanted]
    blocks: list[Event] = []
    for event, previous in _with_previous(events, gap):
        if previous and (previous.label, previous.side) == (event.label, event.side):
            last = blocks[-1]
            duration = max(last.duration, event.onset + event.duration - last.onset)
            blocks[-1] = replace(last, duration=duration, count=last.count + 1)
        else:
            blocks.append(event)
    return blocks

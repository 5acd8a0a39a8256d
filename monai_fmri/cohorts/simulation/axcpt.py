"""A simulated AX-CPT cohort with an outcome, subject fingerprints, sites and motion."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_fmri.cohorts.design import responses
from monai_fmri.cohorts.simulation.brain import REGIONS, Brain, Subject, start_folder, write_bids_run
from monai_fmri.cores import each_of
from monai_fmri.errors import InputError
from monai_fmri.tables import Row, write_table

SHARES = {"AX": 0.7, "AY": 0.1, "BX": 0.125, "BY": 0.075}
OUTCOME_REGION = REGIONS[3]
TASK_REGIONS = (REGIONS[0], REGIONS[4], REGIONS[8], REGIONS[12])
CONFOUNDS = (None, "motion", "noise", "site")
PROBE_DELAY = 4.0
TRIAL_SECONDS = 12.0


def simulate_axcpt(
    folder: str | Path,
    *,
    subjects: int = 40,
    runs: int = 1,
    trials: int = 40,
    effect: float = 2.5,
    effect_in: Sequence[str] = tuple(SHARES),
    fingerprint: float = 0.2,
    sites: int = 2,
    confound: str | None = None,
    repetition_time: float = 2.0,
    voxel_size: float = 12.0,
    shape: Sequence[int] | None = None,
    seed: int = 0,
) -> Path:
    """Responders activate one more region, by `effect` percent, in the trial types `effect_in`.

    Every subject has a response pattern of their own, of `fingerprint` percent, and every site has one too.
    `confound` makes responders move more, be noisier, or come mostly from one site.
    """
    if confound not in CONFOUNDS:
        raise InputError(f"`confound` must be one of {', '.join(map(str, CONFOUNDS))}.")
    folder, brain, random = Path(folder), Brain(voxel_size, shape), np.random.default_rng(seed)
    start_folder(folder, {"design": "axcpt", "seed": seed, "regions": dict.fromkeys(effect_in, OUTCOME_REGION)})
    outcomes = random.permutation(np.arange(subjects) % 2)
    site_of = random.permutation(np.arange(subjects) % sites)
    if confound == "site":
        site_of = np.where(random.random(subjects) < 0.85, outcomes, site_of)
    site_patterns = (0.5 if confound == "site" else 0.1) * brain.smooth_fields(max(sites, 2), 20, random)
    types = np.repeat(list(SHARES), [max(1, round(share * trials)) for share in SHARES.values()])

    def write_subject(number: int) -> Row:
        outcome, site = outcomes[number], site_of[number]
        name, own = f"sub-{number + 1:02d}", np.random.default_rng([seed, number, 1])
        noise = own.lognormal(0, 0.05) * (1.3 if confound == "noise" and outcome else 1)
        movement = own.lognormal(0, 0.15) * (2 if confound == "motion" and outcome else 1)
        subject = Subject(brain, own, noise, movement)
        common = sum(map(subject.pattern, TASK_REGIONS)) + site_patterns[site]
        common = common + fingerprint * brain.smooth_fields(1, 8, own)[0]
        extra = effect * (outcome + own.normal(0, 0.25)) * subject.pattern(OUTCOME_REGION)
        patterns = np.stack([common + extra * (kind in effect_in) for kind in SHARES]).astype(np.float32)
        for run in range(runs):
            order = own.permutation(types)
            cues = np.round(10 + TRIAL_SECONDS * np.arange(len(order)) + own.uniform(0, 2, len(order)), 2)
            times = np.arange(0, cues[-1] + 24, repetition_time)
            both = responses(times, cues, 1.0) + responses(times, cues + PROBE_DELAY, 1.0)
            courses = both / np.max(both) @ (order[:, None] == np.array(list(SHARES)))
            events = [
                {"onset": cue + lag, "duration": 1.0, "trial_type": kind, "phase": phase}
                for cue, kind in zip(cues, order, strict=True)
                for phase, lag in (("cue", 0), ("probe", PROBE_DELAY))
            ]
            stem = folder / name / "func" / f"{name}_task-axcpt_run-{run + 1}"
            write_bids_run(stem, brain, subject.scan(courses, patterns), repetition_time, events)
        facts = {"responder": "yes" if outcome else "no", "site": f"site{site + 1}", "age": int(own.integers(16, 30))}
        return {"participant_id": name, **facts}

    write_table(folder / "participants.tsv", each_of(write_subject, range(subjects)))
    return folder

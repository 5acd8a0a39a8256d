"""What the participants table says of each subject: the outcome, the site and any covariates."""

from collections import Counter

import numpy as np

from monai_fmri.cohorts.events import as_texts
from monai_fmri.cohorts.participants import Participants, canonical
from monai_fmri.cohorts.samples import Samples, by_subject
from monai_fmri.errors import InputError
from monai_fmri.tables import as_number, parse_numbers
from monai_fmri.targets.base import Labels

YES_OVER_NO = ({"1": 1, "0": 0}, {"yes": 1, "no": 0}, {"y": 1, "n": 0}, {"true": 1, "false": 0}, {"t": 1, "f": 0})
NEGATIONS = ("non", "no", "not", "un")
SITE_COLUMNS = ("site", "site_id", "site_id_l", "site_name", "centre", "center")


def read_outcomes(
    trials: Samples,
    target: str | None,
    positive: str | None = None,
    site: str | None = None,
    covariates: list[str] | None = None,
    like: list[str] | None = None,
    needs_sites: bool = False,
) -> Labels:
    """A case for each subject, in sorted order; 1 is the positive outcome. It must be `like` a trained model's."""
    participants = trials.cohort.participants
    if target is None:
        participants.read()
        columns = ", ".join(participants.values) or "none found"
        raise InputError(f"set `target` to the participants.tsv column to predict (columns: {columns}).")
    column, scanned = participants.column(target), trials.cohort.subjects
    if set(scanned).isdisjoint(column):
        raise InputError(
            f"{participants.source}: none of its subjects ({', '.join(list(column)[:3])}) has scans "
            f"({', '.join(scanned[:3])}). The ids must match as text, leading zeros included."
        )
    reasons = {subject: f"no `{target}`" for subject, value in column.items() if value is None}
    reasons |= dict.fromkeys(set(scanned) - set(column), "scanned, but not in the table")
    trials = trials.without(lambda trial: reasons.get(trial.subject))
    runs = {subject: found[0].run for subject, found in sorted(by_subject(trials.items).items())}
    given = [str(column[subject]) for subject in runs]
    names = _classes(given, positive, like, f"{participants.source}: `{target}`")
    y = np.array([canonical(value) == canonical(names[1]) for value in given], np.int64)
    sites, values = _sites(participants, site, list(runs)), _covariates(participants, covariates, list(runs), target)
    if needs_sites and len(set(sites)) < 2:
        raise InputError("`site_adversarial` and `site_mmd` need at least two sites. Set `site` to their column.")
    return Labels(trials, names, y, np.array(list(runs.values())), sites, target, site, values)


def _classes(given: list[str], positive: str | None, like: list[str] | None, where: str) -> list[str]:
    """The negative and the positive value, as the table spells them."""
    spelling, counts = {canonical(value): value for value in reversed(given)}, Counter(map(canonical, given))
    if len(counts) != 2:
        listed = ", ".join(f"{spelling[value]!r} ({count})" for value, count in counts.most_common(6)) or "none"
        raise InputError(f"{where} must take two values among the usable subjects, but has: {listed}.")
    if like and positive is None:
        known = [canonical(name) for name in like]
        if set(known) == set(counts):
            positive = like[1]
        elif all(any(set(values) == set(meaning) for meaning in YES_OVER_NO) for values in (known, counts)):
            same = _negative_then_positive(known, None, where).index(known[1])
            positive = _negative_then_positive(list(counts), None, where)[same]
        else:
            raise InputError(f"{where} has other values than the model's ({', '.join(like)}). Set `positive`.")
    return [spelling[value] for value in _negative_then_positive(list(counts), positive, where)]


def _negative_then_positive(values: list[str], positive: str | None, where: str) -> list[str]:
    if positive is not None:
        if canonical(str(positive)) not in values:
            raise InputError(f"{where} has no value {positive!r}. Set `positive` to {' or '.join(values)}.")
        return sorted(values, key=lambda value: value == canonical(str(positive)))
    for meaning in YES_OVER_NO:
        if set(values) == set(meaning):
            return sorted(values, key=meaning.__getitem__)
    return sorted(values, key=lambda value: (not value.startswith(NEGATIONS), value))


def _sites(participants: Participants, site: str | None, subjects: list[str]) -> np.ndarray:
    """From the column that `site` names, or else from one of the usual names. Those who have none make one more."""
    column = site or next(filter(None, map(participants.find, SITE_COLUMNS)), None)
    if column is None:
        return np.full(len(subjects), "")
    values = participants.column(column)
    spelling = {canonical(value): value for value in values.values() if value is not None}
    return np.array([spelling.get(canonical(values.get(subject) or ""), "n/a") for subject in subjects])


def _covariates(participants: Participants, names: object, subjects: list[str], target: str) -> dict[str, np.ndarray]:
    """For each covariate, `(subjects, columns)`: numbers as they are, NaN where missing; text as a column a value."""
    columns = {}
    for name in as_texts(names):
        if participants.find(name) == participants.find(target):
            raise InputError(f"`covariates` includes the outcome, `{target}`. Remove it.")
        values = participants.column(name)
        cells = [values.get(subject) or "n/a" for subject in subjects]
        given = [cell for cell in cells if cell != "n/a"]
        if not given:
            raise InputError(f"{participants.source}: `{name}` has no value for any usable subject.")
        if np.mean([as_number(cell.replace(",", ".")) is not None for cell in given]) > 0.5:
            places = [f"{participants.source}, subject {subject}, `{name}`" for subject in subjects]
            columns[name] = parse_numbers(cells, places.__getitem__)[:, None]
        else:
            columns[name] = indicators(list(map(canonical, cells)))
    return columns


def indicators(values: list[str]) -> np.ndarray:
    return (np.array(values)[:, None] == np.unique(values)).astype(float)

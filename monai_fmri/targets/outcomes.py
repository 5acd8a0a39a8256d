"""What the participants table says of each subject: the outcome, the site and any covariates."""

from collections import Counter

import numpy as np

from monai_fmri.cohorts.covariates import Levels, covariate, is_number, lacking_any, levels_of
from monai_fmri.cohorts.events import Texts, as_texts
from monai_fmri.cohorts.participants import Participants, canonical
from monai_fmri.cohorts.samples import Samples, by_subject
from monai_fmri.errors import InputError
from monai_fmri.files import Json
from monai_fmri.targets.base import Labels, Target
from monai_fmri.targets.number import Number
from monai_fmri.targets.several_classes import SeveralClasses
from monai_fmri.targets.two_classes import TwoClasses
from monai_fmri.words import listed

YES_OVER_NO = ({"1": 1, "0": 0}, {"yes": 1, "no": 0}, {"y": 1, "n": 0}, {"true": 1, "false": 0}, {"t": 1, "f": 0})
NEGATIONS = ("non", "no", "not", "un")
SITE_COLUMNS = ("site", "site_id", "site_id_l", "site_name", "centre", "center")
# Up to this many whole numbers may be codes of classes.
MOST_CODES = 9


def outcome_target(labels: Labels) -> Target:
    return {0: Number, 2: TwoClasses}.get(len(labels.names), SeveralClasses)(labels)


def read_outcomes(
    trials: Samples,
    target: str | None,
    positive: str | None = None,
    site: str | None = None,
    covariates: Texts = None,
    adjust: Texts = None,
    kind: str = "auto",
    classes: list[str] | Json | None = None,
    like: list[str] | None = None,
    needs_sites: bool = False,
) -> Labels:
    """A case for each subject, in sorted order. Of two classes, 1 is the positive one.

    `classes` lists the values to use, or maps each class to the values that it merges. To evaluate a trained model,
    `like` gives its classes, which are none for a number.
    """
    participants, scanned = trials.cohort.participants, trials.cohort.subjects
    if target is None:
        participants.read()
        columns = ", ".join(participants.values) or "none found"
        raise InputError(f"set `target` to the participants.tsv column to predict (columns: {columns}).")
    column, where = participants.column(target), f"{participants.source}: `{target}`"
    if set(scanned).isdisjoint(column):
        raise InputError(
            f"{participants.source}: none of its subjects ({', '.join(list(column)[:3])}) has scans "
            f"({', '.join(scanned[:3])}). The ids must match as text, leading zeros included."
        )
    for setting, names in (("covariates", covariates), ("adjust", adjust)):
        if participants.find(target) in map(participants.find, as_texts(names)):
            raise InputError(f"`{setting}` includes the outcome, `{target}`. Remove it.")
    values = {subject: value for subject in scanned if (value := column.get(subject)) is not None}
    chosen = _chosen(values, classes or (like if like and len(like) > 2 else None), where, must_occur=like is None)
    reasons = lacking_any(participants, as_texts(adjust), scanned)
    reasons |= dict.fromkeys(values.keys() - chosen.keys(), "not among the chosen classes")
    reasons |= lacking_any(participants, [target], scanned)
    reasons |= dict.fromkeys(set(scanned) - set(column), "scanned, but not in the table")
    trials = trials.without(lambda trial: reasons.get(trial.subject))
    runs = {subject: found[0].run for subject, found in sorted(by_subject(trials.items).items())}
    subjects, given = list(runs), [chosen[subject] for subject in runs]

    kind = "classes" if like or (classes and kind == "auto") else "number" if like == [] else kind
    if _is_a_number(given, kind, where):
        if classes or positive:
            raise InputError(f"{where} is taken as a number, so `classes` and `positive` do not apply. Remove them.")
        names, y = list[str](), covariate(participants, target, subjects, None)[:, 0]
    else:
        names = _classes(given, positive, like, where)
        y = np.array([list(map(canonical, names)).index(canonical(value)) for value in given], np.int64)
    site = site or next(
        (name for name in map(participants.find, SITE_COLUMNS) if name not in (None, participants.find(target))), None
    )
    sites = _sites(participants, site, subjects)
    if needs_sites and len(set(sites)) < 2:
        raise InputError("`site_adversarial` and `site_mmd` need at least two sites. Set `site` to their column.")

    def levels(name: str) -> Levels:
        return levels_of(
            participants, name, subjects, is_category=participants.find(name) == participants.find(site or "")
        )

    others = {name: covariate(participants, name, subjects, levels(name)) for name in as_texts(covariates)}
    adjusted = {name: levels(name) for name in as_texts(adjust)}
    return Labels(trials, names, y, np.array(list(runs.values())), sites, target, site, others, adjusted, classes)


def _chosen(values: dict[str, str], classes: list[str] | Json | None, where: str, must_occur: bool) -> dict[str, str]:
    """The subjects who have one of `classes`, with its name."""
    if not classes:
        return values
    merged = classes if isinstance(classes, dict) else {name: name for name in classes}
    class_of: dict[str, str] = {}
    for name, value in ((str(name), value) for name, own in merged.items() for value in as_texts(own)):
        if class_of.setdefault(canonical(value), name) != name:
            raise InputError(f"`classes` puts {value!r} in two classes. Keep it in one.")
    if must_occur and (absent := class_of.keys() - set(map(canonical, values.values()))):
        raise InputError(f"{where} has no value {min(absent)!r}, but {_tally(list(values.values()))}. Check `classes`.")
    return {subject: class_of[canonical(value)] for subject, value in values.items() if canonical(value) in class_of}


def _tally(given: list[str]) -> str:
    spelling, counts = {canonical(value): value for value in reversed(given)}, Counter(map(canonical, given))
    return ", ".join(f"{spelling[value]!r} ({count})" for value, count in counts.most_common(MOST_CODES)) or "none"


def _is_a_number(given: list[str], kind: str, where: str) -> bool:
    distinct, texts = set(map(canonical, given)), [value for value in given if not is_number(value)]
    if len(distinct) < 2:
        raise InputError(f"{where} must differ among the usable subjects, but has only: {_tally(given)}.")
    if kind == "classes" or (kind == "auto" and (len(distinct) == 2 or 2 * len(texts) >= len(given))):
        return False
    if texts:
        raise InputError(
            f"{where} has text among its numbers: {_tally(texts)}. Write a plain number, or n/a for a missing value. "
            f"If "
            "these are classes, set `--target_kind classes`."
        )
    if kind == "auto" and len(distinct) <= MOST_CODES and all(value.lstrip("-").isdecimal() for value in distinct):
        raise InputError(
            f"{where} has a few whole numbers, {_tally(given)}, which may be codes or amounts. Set `target_kind` to "
            "classes or number."
        )
    return True


def _classes(given: list[str], positive: str | None, like: list[str] | None, where: str) -> list[str]:
    """As the table spells them. Of two, the negative one comes first."""
    spelling, counts = {canonical(value): value for value in reversed(given)}, Counter(map(canonical, given))
    if like and len(like) > 2:
        return like
    if like and len(counts) != 2:
        raise InputError(f"{where} must take the model's two values, but has: {_tally(given)}. Choose with `classes`.")
    if not like and (alone := [repr(spelling[value]) for value, count in counts.items() if count == 1]):
        raise InputError(
            f"{where} has only one subject with {listed(alone[:MOST_CODES])}, and a class needs several. Correct the "
            "table, or choose or merge classes with `classes`."
        )
    if len(counts) > 2:
        if positive is not None:
            raise InputError(
                f"{where} has {len(counts)} classes, so `positive` does not apply. Choose two with `classes`."
            )
        return sorted(spelling.values())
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


def _sites(participants: Participants, column: str | None, subjects: list[str]) -> np.ndarray:
    """Those who have none make one more."""
    if column is None:
        return np.full(len(subjects), "")
    values = participants.column(column)
    spelling = {canonical(value): value for value in values.values() if value is not None}
    return np.array([spelling.get(canonical(values.get(subject) or ""), "n/a") for subject in subjects])

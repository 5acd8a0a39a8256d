"""A control that succeeds is in the first sentence of every command, and its false alarms are as rare as it says."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.studies.nulls import COMMANDS, one_draw
from monai_fmri.cohorts.load import load_cohort
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.evaluation.across_subjects import across_subjects
from monai_fmri.evaluation.associations import association_p, explained_share, shuffled_by_run
from monai_fmri.evaluation.event_controls import EventControls
from monai_fmri.parts import Estimate, Events, Groups, event_labels, prepare
from tests.studies import (
    COLUMNS,
    SHAPE,
    SHARED,
    evaluation_of,
    images,
    needs_public_data,
    page_of,
    save_table,
    tables,
    write_patients,
    write_study,
)

PATTERN = np.random.default_rng(0).normal(size=SHAPE)


def first_sentence(result):
    return result.metrics["summary"].partition(". ")[0]


def shuffles(labels, count=199):
    return np.vstack([labels, np.random.default_rng(1).permuted(np.tile(labels, (count, 1)), axis=1)])


def test_one_column_gives_the_p_of_a_rank_test():
    random, labels = np.random.default_rng(0), np.arange(60) % 2
    values = (random.random(60) < 0.3 + 0.25 * labels).astype(float)
    expected = stats.fisher_exact(stats.contingency.crosstab(values, labels).count).pvalue
    assert association_p(values[:, None], shuffles(labels, 4999)) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("kind", ["u shape", "one of many", "small sites"])
def test_associations_of_any_shape_are_found(kind):
    random, labels = np.random.default_rng(0), np.arange(60) % 2
    features = {
        "u shape": (random.normal(size=60) * (0.1 + labels) + 3 * labels * random.choice([-1, 1], 60))[:, None],
        "one of many": random.normal(size=(60, 18)) + 1.5 * np.outer(labels, np.arange(18) == 3),
        "small sites": np.eye(16)[np.arange(60) % 16],
    }[kind]
    assert association_p(features, shuffles(labels)) <= 0.01


@pytest.mark.parametrize("drawn_for", ["event", "run"])
def test_false_alarms_are_as_rare_as_stated_when_runs_differ(drawn_for):
    random, runs, p_values = np.random.default_rng(0), np.arange(64).reshape(16, 4).tolist(), []
    for _ in range(60):
        features = random.normal(size=(64, 2)) + 2 * random.normal(size=(16, 2)).repeat(4, axis=0)
        labels = random.integers(2, size=64) if drawn_for == "event" else random.integers(2, size=16).repeat(4)
        p_values.append(association_p(features, shuffled_by_run(labels, runs)[:100]))
    assert stats.kstest(p_values, "uniform", alternative="greater").pvalue > 0.01


def test_blocks_of_stimuli_in_a_random_order_raise_no_alarm_and_a_fixed_order_does():
    random, runs = np.random.default_rng(0), np.arange(288).reshape(6, 48).tolist()
    onsets = np.tile(np.arange(48.0), 6)[:, None]
    draws = [random.permuted(np.tile([0, 1], (6, 4)), axis=1).repeat(6) for _ in range(20)]
    assert sum(association_p(onsets, shuffled_by_run(labels, runs)[:100]) <= 0.05 for labels in draws) <= 3
    assert association_p(onsets[:96], shuffled_by_run(np.tile([0, 1], 2).repeat(24), runs[:2])) <= 0.01


@pytest.mark.parametrize("group", [None, "family_id"])
def test_a_site_that_recruited_siblings_is_still_named(group, tmp_path, prognose):
    site, families = np.arange(32) < 16, [f"f{at // 2}" if at < 16 else "n/a" for at in range(32)]
    root = write_patients(tmp_path, np.where(site, "yes", "no"), SITE_ID=site.astype(int), family_id=families)
    assert "site" in prognose(root, group=group).metrics["confounded_by"]


@needs_public_data
def test_the_timing_control_is_quiet_on_shuffled_haxby():
    """Even when its cross-validated score is as high as can be."""
    cohort, random, alarms = load_cohort(SHARED / "haxby_slice"), np.random.default_rng(0), 0
    samples, store = cut_windows(cohort), prepare(cohort)
    lucky = evaluation_of(0.0, baselines={"design": dict.fromkeys(("accuracy", "balanced_accuracy"), Estimate(1.0))})
    for _ in range(25):
        labels = random.permuted(np.tile(np.arange(8), (12, 1)), axis=1).ravel()
        samples.items = [replace(one, label=label) for one, label in zip(samples.items, labels, strict=True)]
        controls = EventControls(Events(samples, store), event_labels(samples))
        alarms += bool(controls.confounding(lucky, Groups(samples)).found)
    assert alarms <= 1


def test_the_explained_share_is_theils_u():
    units, labels = np.repeat([0, 1], 500), np.repeat([0, 1, 0, 1], [400, 100, 100, 400])
    assert explained_share(units.tolist(), labels) == pytest.approx(1 - stats.entropy([4, 1], base=2), abs=0.01)
    assert explained_share(units.tolist(), np.arange(1000) % 2) == 0


def relabel(root, classes_of):
    for table in tables(root):
        rows = [line.split("\t") for line in table.read_text().splitlines()[1:]]
        names = np.random.default_rng(len(str(table)) + sum(table.name.encode())).permutation(
            np.resize(classes_of(table.name), len(rows))
        )
        save_table(table, COLUMNS, [(*row[:2], name) for row, name in zip(rows, names, strict=True)])
    return root


@pytest.mark.parametrize("unit", ["session", "run", "subject"])
def test_nested_classes_are_named_in_training_and_evaluation(unit, tmp_path, decode, run):
    root = write_study(tmp_path, 8, runs=2, effect=0, blocks=4)
    for path in [*images(root), *tables(root)] if unit == "session" else ():
        session = path.name.split("run-")[1][0]
        (folder := path.parents[1] / f"ses-{session}/func").mkdir(parents=True, exist_ok=True)
        path.rename(folder / path.name.replace("_task", f"_ses-{session}_task"))
    relabel(root, lambda name: list("ab" if (int(name[5]) % 2 if unit == "subject" else "run-1" in name) else "cd"))
    trained = decode(root)
    for result in (trained, run(root, config="evaluate", model_dir=trained.output_dir)):
        assert unit in result.metrics["confounded_by"] and f"confounded with {unit}" in first_sentence(result)


def test_decoding_within_subjects_keeps_every_warning(tmp_path, decode):
    root = relabel(write_study(tmp_path, 3, runs=6, effect=0), lambda name: ["ab"[int(name.split("run-")[1][0]) % 2]])
    result = decode(root, within_subject=True, folds=3)
    assert "confounded with run" in first_sentence(result) and "confounded with run" in str(result.metrics["warnings"])
    for subject in ("02", "03"):
        shutil.rmtree(root / f"sub-{subject}")
    write_study(root, ["04", "05"], runs=3, seed=1, classes="ab")
    assert "In 1 of 3 subjects (01) class is confounded" in str(
        decode(root, within_subject=True, folds=3).metrics["warnings"]
    )


def test_subjects_who_agree_exactly_keep_their_own_uncertainty():
    group = across_subjects(dict.fromkeys("abcd", evaluation_of(0.7)))
    assert group.scores["accuracy"].interval == pytest.approx([0.7 - 0.2 / 2, 0.7 + 0.2 / 2])


def test_a_score_stands_beside_what_guessing_gets_on_that_measure(tmp_path, decode):
    result = decode(relabel(write_study(tmp_path, 5, blocks=5, effect=0), lambda _: ["usual"] * 9 + ["rare"]), folds=5)
    assert (result.metrics["chance"], result.metrics["balanced_chance"]) == (0.9, 0.5)
    assert "commonest class gets 0.900" in first_sentence(result) and "0.500" not in first_sentence(result)


@pytest.mark.parametrize("nuisance", ["site", "session", "covariates"])
def test_what_explains_the_outcome_withholds_the_claim_in_training_and_evaluation(nuisance, tmp_path, prognose, run):
    side = np.arange(24) < 12
    outcomes = np.where(side ^ (np.arange(24) % 12 == 0), "yes", "no")
    facts = {
        "site": {"site": side.astype(int)},
        "session": {"session": lambda subject: "pre" if side[subject] else "post"},
        "covariates": {"age": 60 - np.arange(24), "height": np.arange(24) % 5},
    }[nuisance]
    old, new = (
        write_patients(tmp_path / str(seed), outcomes, lambda s: PATTERN * side[s], seed, **facts) for seed in (0, 1)
    )
    trained = prognose(old, folds=3, covariates=["age", "height"] if nuisance == "covariates" else None)
    for result in (trained, run(new, "axcpt", "evaluate", model_dir=trained.output_dir)):
        assert result.metrics["auc"] > 0.8 and nuisance in result.metrics["confounded_by"]
        words = {"site": "site", "session": "the session", "covariates": "age"}[nuisance]
        assert f"{words} alone" in first_sentence(result) and "better than chance" not in first_sentence(result)
        assert f"confounded: {words}" in page_of(result)
        assert result.metrics["baselines"][nuisance]["auc"] > 0.75 and "p_value" in result.metrics


@pytest.mark.parametrize("seed", range(len(COMMANDS)), ids=COMMANDS)
def test_a_slice_of_the_null_study_claims_nothing(seed):
    assert not one_draw(seed)["claims"]

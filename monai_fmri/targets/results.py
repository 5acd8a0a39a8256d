"""What an evaluation found, and its form in `metrics.json`."""

from dataclasses import dataclass, field

import numpy as np

from monai_fmri.files import Json

TESTED_MODELS = {
    "linear": "the linear model",
    "fixed_discriminant": "a fixed linear discriminant",
    "whole": "the whole pipeline",
    "trained": "the trained model",
}


@dataclass(frozen=True)
class Estimate:
    """`interval` is at 95%."""

    value: float
    interval: list[float] | None = None

    @property
    def bounds(self) -> list[float]:
        return self.interval or [self.value, self.value]

    def __format__(self, sign: str) -> str:
        """With `+`, every number has its sign."""
        low, high = self.bounds
        return f"{self.value:{sign}.2f}" + (f" ({low:{sign}.2f} to {high:{sign}.2f})" if self.interval else "")


Scores = dict[str, Estimate]


def scores_to_json(scores: Scores) -> Json:
    values: Json = {name: float(score.value) for name, score in scores.items()}
    return values | {f"{name}_ci": list(map(float, score.interval)) for name, score in scores.items() if score.interval}


def scores_from_json(stored: Json) -> Scores:
    names = [name for name in stored if f"{name}_ci" in stored or name == "balanced_accuracy"]
    return {name: Estimate(stored[name], stored.get(f"{name}_ci")) for name in names}


@dataclass(frozen=True)
class PermutationTest:
    """`scores` starts with that of the true labels, which counts as one of the permutations."""

    model: str
    measure: str
    scores: np.ndarray
    method: str = ""
    least_p: float = 0.0

    @property
    def p_value(self) -> float:
        return float(np.mean(self.scores >= self.scores[0] - 1e-9))

    def to_json(self) -> Json:
        score, count = float(self.scores[0]), len(self.scores) - 1
        return {"model": self.model, self.measure: score, "p_value": self.p_value, "permutations": count}


@dataclass(frozen=True)
class Confounding:
    """The controls that succeed, each control's p where it has one, and the covariates that go with the outcome.

    `beyond` tests whether the scans predict the outcome beyond those that succeed.
    """

    found: list[str] = field(default_factory=list)
    p_values: dict[str, float] = field(default_factory=dict)
    covariates: list[str] = field(default_factory=list)
    beyond: PermutationTest | None = None


@dataclass(frozen=True)
class Evaluation:
    """The headline model's `scores` beside `guessing` and the `baselines`, on `n_test` cases in `n_groups` of `group`.

    `paths` says which parts of a blend predict, and is empty for any other model. `facts` go to the file as they are.
    """

    scores: Scores
    guessing: dict[str, float]
    baselines: dict[str, Scores]
    classes: list[str]
    n_test: int
    n_groups: int
    group: str
    simulated: bool
    paths: str = ""
    confounding: Confounding = field(default_factory=Confounding)
    tests: list[PermutationTest] = field(default_factory=list)
    facts: Json = field(default_factory=dict)

    def to_json(self) -> Json:
        content = scores_to_json(self.scores) | {
            "n_test": self.n_test,
            "n_test_groups": self.n_groups,
            "simulated": self.simulated,
            "classes": self.classes,
            "paths": self.paths,
            "baselines": {name: scores_to_json(scores) for name, scores in self.baselines.items()},
            "confounded_by": self.confounding.found,
            "confounding_covariates": self.confounding.covariates,
            "control_p_values": self.confounding.p_values,
            "permutation_tests": [test.to_json() for test in self.tests],
        }
        if self.classes:
            content |= {"chance": self.guessing["accuracy"], "balanced_chance": self.guessing["balanced_accuracy"]}
        if self.confounding.beyond:
            content["beyond_controls"] = self.confounding.beyond.to_json()
        if self.tests:
            content |= {"p_value": self.tests[0].p_value, "p_value_of": self.tests[0].model}
        return content | self.facts

    @classmethod
    def from_json(cls, stored: Json, group: str = "subject") -> "Evaluation":
        """Without the permutations' scores. All that was stored is in `facts`."""
        guessing = {"accuracy": stored["chance"], "balanced_accuracy": stored["balanced_chance"]}
        baselines = {name: scores_from_json(scores) for name, scores in stored["baselines"].items()}
        sizes = stored["classes"], stored["n_test"], stored["n_test_groups"], group, stored["simulated"]
        confounding = Confounding(stored["confounded_by"])
        return cls(scores_from_json(stored), guessing, baselines, *sizes, confounding=confounding, facts=stored)

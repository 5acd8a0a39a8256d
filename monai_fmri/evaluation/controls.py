"""What all controls share: they predict the labels without seeing brain activity."""

from abc import ABC, abstractmethod

import numpy as np

from monai_fmri.cohorts.groups import Groups
from monai_fmri.estimators.base import Fit
from monai_fmri.estimators.controls import Control
from monai_fmri.estimators.outputs import as_scores
from monai_fmri.targets.results import Confounding, Evaluation


class Controls(ABC):
    """`values` holds, for each control, a row for each case."""

    values: dict[str, np.ndarray]

    @abstractmethod
    def estimator(self, seed: int) -> Control: ...

    @abstractmethod
    def confounding(self, evaluation: Evaluation, groups: Groups) -> Confounding:
        """Which controls succeed."""

    def nuisances(self, confounding: Confounding) -> list[np.ndarray]:
        """The values of the controls that succeed, if the model can be tested beyond them."""
        return []

    def predictions(
        self, train: np.ndarray, test: np.ndarray, y: np.ndarray, fit: Fit, scan_logits: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        """Logits for the rows `test`, from `y` of `train`. `scan_logits` are a model's held-out ones for both."""
        values = {name: rows[np.concatenate([train, test])] for name, rows in self.values.items()}
        if "covariates" in values and scan_logits is not None:
            values["covariates_and_scans"] = np.hstack([values["covariates"], as_scores(scan_logits, fit.n_classes)])
        logits = {}
        for name, rows in values.items():
            logits[name] = self.estimator(fit.seed()).fit(rows[: len(train)], y, fit).predict(rows[len(train) :])
        return logits

"""A linear model and a network together, as both bundles ship them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from monai_fmri import process_group
from monai_fmri.errors import InputError
from monai_fmri.estimators.base import HEADLINE, Estimator, Fit, Record
from monai_fmri.estimators.calibration import beats_guessing, blend_weight
from monai_fmri.estimators.discriminant import Discriminant
from monai_fmri.estimators.kernel_ridge import KernelRidge
from monai_fmri.estimators.network_classifier import NetworkClassifier
from monai_fmri.estimators.trial_ensemble import TrialEnsemble
from monai_fmri.features.base import Features
from monai_fmri.networks.band import BAnD
from monai_fmri.networks.trials import Prognosis
from monai_fmri.tensor_files import weights_of

STORED_IN_THE_NETWORK = (Discriminant, KernelRidge, NetworkClassifier, TrialEnsemble)


@dataclass
class Blend(Estimator):
    """`(1 - share) log p_linear + share log p_nonlinear`, with the share chosen on the validation cases.

    `network` holds the weights of both parts and is what a model file stores. Unless its `paths` is `both`, the part
    that it names predicts alone. The nonlinear part gets a share only for a gain that is clear at this `level`; but if
    the linear one `must_beat_guessing` and does not, any gain will do.
    """

    network: BAnD | Prognosis
    linear: Estimator | None
    nonlinear: Estimator | None
    level: float = 0.95
    must_beat_guessing: bool = False

    def __post_init__(self) -> None:
        if not all(isinstance(part, STORED_IN_THE_NETWORK) for part in self.parts):
            raise InputError("a Blend cannot store a part of your own. Give yours as `estimator` instead.")
        self._load_linear()

    @property
    def parts(self) -> list[Estimator]:
        return [part for part in (self.linear, self.nonlinear) if part is not None]

    def fit(self, X: Features, y: np.ndarray, fit: Fit | None = None) -> Self:
        fit = fit or Fit.plain(X, y)
        if self.nonlinear:
            self.nonlinear.fit(X, y, fit)
        if linear := self.linear:  # One process is enough for a closed form.
            state, linear.record = process_group.by_lead(lambda: (linear.fit(X, y, fit).state_dict(), linear.record))
            self.network.load_state_dict({self.network.linear_prefix + key: state[key] for key in state}, strict=False)
            self._load_linear()
        self.record = Record(held_out=linear.record.held_out, held_out_of=linear.name) if linear else Record()
        for part in self.parts:
            self.record.choices |= part.record.choices
        if self.nonlinear:
            self.record.histories = self.nonlinear.record.histories
        if self.nonlinear and self.network.paths == "both" and fit.is_validation.any():
            share = self._share(self.nonlinear.predict(X[fit.is_validation]), y, fit.is_validation)
            self.network.blend.weight.fill_(share)
            self.record.choices[f"{self.nonlinear.name.replace('_', ' ').capitalize()}'s share"] = share
        return self

    def _share(self, nonlinear: np.ndarray, y: np.ndarray, is_validation: np.ndarray) -> float:
        linear, labels = torch.as_tensor(self.record.held_out).float(), torch.from_numpy(y)
        level = None if self.must_beat_guessing and not beats_guessing(linear, labels) else self.level
        return blend_weight(linear[is_validation], torch.from_numpy(nonlinear), labels[is_validation], level)

    def predictions(self, X: Features) -> dict[str, np.ndarray]:
        each = {part.name: part.predict(X) for part in self.parts}
        if self.network.paths != "both":
            return {HEADLINE: each[self.parts[-1].name], **each}
        return {HEADLINE: self.network.blend(*(torch.from_numpy(one).float() for one in each.values())).numpy(), **each}

    def predict(self, X: Features) -> np.ndarray:
        return self.predictions(X)[HEADLINE]

    def describe(self) -> str:
        if self.network.paths != "both":
            return self.parts[-1].describe()
        return f"a blend of {', and '.join(part.describe() for part in self.parts)}"

    def state_dict(self) -> dict[str, torch.Tensor]:
        return weights_of(self.network)

    def load_state_dict(self, state: dict[str, torch.Tensor]) -> None:
        self.network.load_state_dict(state)
        self._load_linear()

    def _load_linear(self) -> None:
        prefix, state = self.network.linear_prefix, self.network.state_dict()
        if self.linear:
            self.linear.load_state_dict(
                {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
            )

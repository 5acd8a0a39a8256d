"""Linear models and a network together, as the bundles ship them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

import numpy as np
import torch

from monai_fmri import process_group
from monai_fmri.errors import InputError
from monai_fmri.estimators.base import HEADLINE, Estimator, Fit, Record
from monai_fmri.estimators.calibration import beats_guessing, blend_weight
from monai_fmri.estimators.connectivity_ridge import ConnectivityRidge
from monai_fmri.estimators.discriminant import Discriminant
from monai_fmri.estimators.kernel_ridge import KernelRidge
from monai_fmri.estimators.network_classifier import NetworkClassifier
from monai_fmri.estimators.rival import Rival, confuses_classes
from monai_fmri.estimators.trial_ensemble import TrialEnsemble
from monai_fmri.features.base import Features
from monai_fmri.networks.band import BAnD
from monai_fmri.networks.band import Blend as Mixer
from monai_fmri.networks.trials import Prognosis
from monai_fmri.tensor_files import weights_of

STORED_IN_THE_NETWORK = (Discriminant, ConnectivityRidge, KernelRidge, NetworkClassifier, TrialEnsemble)


@dataclass
class Blend(Estimator):
    """`(1 - share) log p_linear + share log p_nonlinear`, with the share chosen on the validation cases.

    A number's predictions are mixed in the same way.

    A `connectivity` part is first blended into the linear one in the same way, by their inner cross-validation.
    `network` holds the weights of all parts and is what a model file stores. A later part gets a share only for a gain
    that is clear at this `level`; but if the earlier `must_beat_guessing` and does not, any gain will do.
    With `abandon`, a network that clearly cannot earn a share is not trained to the end, and is then no part.
    """

    network: BAnD | Prognosis
    linear: Estimator | None
    nonlinear: Estimator | None
    level: float = 0.95
    must_beat_guessing: bool = False
    connectivity: Estimator | None = None
    abandon: bool = False

    def __post_init__(self) -> None:
        if not all(isinstance(part, STORED_IN_THE_NETWORK) for part in self.parts):
            raise InputError("a Blend cannot store a part of your own. Give yours as `estimator` instead.")
        self._load_linear()

    @property
    def parts(self) -> list[Estimator]:
        return [part for part in (self.linear, self.connectivity, self.nonlinear) if part is not None]

    @property
    def _closed_forms(self) -> dict[str, Estimator]:
        """By the prefix of their weights in the network."""
        each = {self.network.linear_prefix: self.linear, "connectivity.": self.connectivity}
        return {prefix: part for prefix, part in each.items() if part is not None}

    def fit(self, X: Features, y: np.ndarray, fit: Fit | None = None) -> Self:
        fit = fit or Fit.plain(X, y)
        for prefix, part in self._closed_forms.items():  # One process is enough for these.
            state, part.record = process_group.by_lead(partial(_fitted_state, part, X, y, fit))
            self.network.load_state_dict({prefix + key: state[key] for key in state}, strict=False)
        self._load_linear()
        self.record = Record(held_out=self.parts[0].record.held_out, held_out_of=self.parts[0].name)
        if self._is_blended:
            self._fit_shares(X, y, fit)
        elif self.nonlinear:
            self.nonlinear.fit(X, y, fit)
        self.record.histories, shares = self.parts[-1].record.histories, self.record.choices
        self.record.choices = {
            name: value for part in self.parts for name, value in part.record.choices.items()
        } | shares
        if self.record.is_abandoned:
            self.nonlinear = None
        return self

    def precompute(self, X: Features) -> None:
        for part in self.parts:
            part.precompute(X)

    @property
    def _is_blended(self) -> bool:
        return self.network.paths in ("both", "linear") and len(self.parts) > 1

    def _mixer(self, part: Estimator) -> Mixer:
        return cast(Mixer, self.network.get_submodule("connectivity.blend" if part is self.connectivity else "blend"))

    def _fit_shares(self, X: Features, y: np.ndarray, fit: Fit) -> None:
        so_far, labels, rows = torch.as_tensor(self.record.held_out).float(), torch.from_numpy(y), fit.is_validation
        if self.connectivity and self.linear:
            own = torch.as_tensor(self.connectivity.record.held_out).float()
            self._set_share(self.connectivity, blend_weight(so_far, own, labels, self._level(so_far, labels)))
            so_far = self._mixer(self.connectivity)(so_far, own)
        if self.nonlinear is None:
            return
        level = self._level(so_far, labels)
        rival = None
        if self.abandon and level and rows.any():
            rival = Rival(
                so_far[rows], labels[rows], level, self.must_beat_guessing and confuses_classes(so_far, labels)
            )
        is_hopeless = rival is not None and not rival.can_be_beaten()
        self.record.is_abandoned = (
            is_hopeless or self.nonlinear.fit(X, y, replace(fit, rival=rival)).record.is_abandoned
        )
        if self.record.is_abandoned or not rows.any():
            self._set_share(self.nonlinear, 0.0)
        else:
            own = torch.as_tensor(self.nonlinear.predict(X[rows])).float()
            self._set_share(self.nonlinear, blend_weight(so_far[rows], own, labels[rows], level))

    def _level(self, so_far: torch.Tensor, labels: torch.Tensor) -> float | None:
        return None if self.must_beat_guessing and not beats_guessing(so_far, labels) else self.level

    def _set_share(self, part: Estimator, share: float) -> None:
        self._mixer(part).weight.fill_(share)
        self.record.choices[f"{part.name.replace('_', ' ').capitalize()}'s share"] = share

    @property
    def shares(self) -> dict[str, float]:
        """Of each part in the prediction, by its name."""
        if not self._is_blended:
            return {part.name: float(part is self.parts[-1]) for part in self.parts}
        shares = {self.parts[0].name: 1.0}
        for part in self.parts[1:]:
            own = float(self._mixer(part).weight)
            shares = {name: share * (1 - own) for name, share in shares.items()} | {part.name: own}
        return shares

    def predictions(self, X: Features) -> dict[str, np.ndarray]:
        each = {part.name: part.predict(X) for part in self.parts}
        if not self._is_blended:
            return {HEADLINE: each[self.parts[-1].name], **each}
        return {HEADLINE: np.sum([share * each[name] for name, share in self.shares.items()], axis=0), **each}

    def predict(self, X: Features) -> np.ndarray:
        return self.predictions(X)[HEADLINE]

    def describe(self) -> str:
        if not self._is_blended:
            return self.parts[-1].describe()
        return f"a blend of {'; and '.join(part.describe() for part in self.parts)}"

    def state_dict(self) -> dict[str, torch.Tensor]:
        return weights_of(self.network)

    def load_state_dict(self, state: dict[str, torch.Tensor]) -> None:
        self.network.load_state_dict(state)
        self._load_linear()

    def _load_linear(self) -> None:
        state = self.network.state_dict()
        for prefix, part in self._closed_forms.items():
            own = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
            part.load_state_dict({key: value for key, value in own.items() if "." not in key})


def _fitted_state(part: Estimator, X: Features, y: np.ndarray, fit: Fit) -> tuple[dict[str, torch.Tensor], Record]:
    return part.fit(X, y, fit).state_dict(), part.record

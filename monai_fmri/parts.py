"""The parts that configs name, beside `monai_fmri.networks` and `monai_fmri.transforms`.

Shared models hold these names, so they stay whatever becomes of the modules behind them.
"""

from monai_fmri.cohorts.events import EventRules
from monai_fmri.cohorts.groups import Groups
from monai_fmri.cohorts.trials import cut_trials
from monai_fmri.cohorts.windows import cut_windows
from monai_fmri.data.bags import PoolTrialsd, RandTrialCombinationd
from monai_fmri.data.datasets import SampleDataset, StepSampler
from monai_fmri.data.prepare import prepare
from monai_fmri.engines.checkpoints import Checkpoint
from monai_fmri.engines.handlers import Abandon, KeepBest, Progress
from monai_fmri.engines.hardware import choose_hardware
from monai_fmri.engines.losses import ClassLoss, TrialLoss
from monai_fmri.engines.predictor import Predictor
from monai_fmri.engines.trainer import Trainer
from monai_fmri.estimators.base import Estimator
from monai_fmri.estimators.blend import Blend
from monai_fmri.estimators.connectivity_ridge import ConnectivityRidge
from monai_fmri.estimators.discriminant import Discriminant
from monai_fmri.estimators.fixed_discriminant import FixedDiscriminant
from monai_fmri.estimators.kernel_ridge import KernelRidge
from monai_fmri.estimators.network_classifier import NetworkClassifier
from monai_fmri.estimators.trial_ensemble import TrialEnsemble, sigmoid_beta, usable_paths
from monai_fmri.evaluation.cases import Cases
from monai_fmri.evaluation.event_controls import EventControls
from monai_fmri.evaluation.regions import RegionDecoding
from monai_fmri.evaluation.searchlight import Searchlight
from monai_fmri.evaluation.splitter import Splitter
from monai_fmri.evaluation.subject_controls import SubjectControls
from monai_fmri.experiments.launch import check_settings, run
from monai_fmri.experiments.models import load_model
from monai_fmri.experiments.new_scans import NewScans
from monai_fmri.experiments.reading import read_cohort
from monai_fmri.experiments.study import Study
from monai_fmri.experiments.transfer import Source
from monai_fmri.experiments.wiring import ForStage
from monai_fmri.features.events import Events
from monai_fmri.features.maps import events_or_maps
from monai_fmri.features.subjects import Subjects
from monai_fmri.report.explainers import EventExplainer, OutcomeExplainer
from monai_fmri.targets.base import event_labels
from monai_fmri.targets.classes import Classes
from monai_fmri.targets.outcomes import outcome_target, read_outcomes
from monai_fmri.targets.results import Estimate
from monai_fmri.targets.two_classes import TwoClasses

__all__ = [
    "Blend", "Cases", "Checkpoint", "ClassLoss", "Classes", "ConnectivityRidge", "Discriminant", "Estimate",
    "Estimator", "EventControls", "events_or_maps",
    "EventExplainer", "EventRules", "Events", "ForStage", "Groups", "KeepBest", "KernelRidge", "NetworkClassifier",
    "NewScans", "OutcomeExplainer", "PoolTrialsd", "Predictor", "Progress", "RandTrialCombinationd", "SampleDataset",
    "Source", "Splitter", "StepSampler", "Study", "SubjectControls", "Subjects", "Trainer", "TrialEnsemble",
    "TrialLoss", "TwoClasses", "check_settings", "choose_hardware", "cut_trials", "cut_windows", "event_labels",
    "load_model", "prepare", "read_cohort", "read_outcomes", "run", "sigmoid_beta", "outcome_target", "usable_paths",
    "FixedDiscriminant", "RegionDecoding", "Searchlight", "Abandon",
]  # fmt: skip

"""The `train` job of every bundle: cross-validate the config's estimator, keep its last fit, and report."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from monai_fmri import process_group
from monai_fmri.cohorts.spaces import ModelSpace
from monai_fmri.cohorts.splits import final_split
from monai_fmri.estimators.base import Estimator, fit_folder
from monai_fmri.estimators.blend import Blend
from monai_fmri.estimators.outputs import fixed_answer
from monai_fmri.evaluation.cases import Fold
from monai_fmri.evaluation.cross_validation import CrossValidation, Explanations, cross_validate
from monai_fmri.experiments import outputs, within_subject
from monai_fmri.experiments.local_results import local_findings
from monai_fmri.experiments.models import Recipe, save_model
from monai_fmri.experiments.provenance import Provenance
from monai_fmri.experiments.publishing import publish
from monai_fmri.experiments.saved_estimates import save_estimates
from monai_fmri.experiments.schedule import Schedule
from monai_fmri.experiments.setting_kinds import choice
from monai_fmri.experiments.settings import checked
from monai_fmri.experiments.study import Study
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.features.events import Events
from monai_fmri.features.subjects import Subjects
from monai_fmri.files import write_bytes
from monai_fmri.images.stored_arrays import as_text
from monai_fmri.report import brains, data_sections
from monai_fmri.report.methods import methods_section
from monai_fmri.report.results import fitting_section
from monai_fmri.written import claim_file


def train(wiring: Wiring) -> Path:
    checked("paths", wiring["paths"], choice(*wiring["path_choices"]))
    if wiring.get("within_subject"):
        return within_subject.train(wiring, run_study)
    return run_study(wiring)


def run_study(wiring: Wiring) -> Path:
    study: Study = wiring["study"]
    with outputs.claimed(wiring, study.identity) as folder:
        if outputs.is_finished(folder):
            return folder
        outputs.log_data(study.cases.features.samples, study.cases.features.store)
        fits = ConfiguredFits(wiring, study)
        result = cross_validate(
            fits.make_estimator,
            study.cases,
            study.splits,
            seed=study.splitter.seed,
            folder=folder,
            permutations=study.permutations,
            linear=study.linear,
            linear_permutations=study.linear_permutations,
            analyses=study.analyses,
            after_fit=fits.keep_and_explain,
            schedule=Schedule(
                folder,
                wiring["array_index"],
                wiring["array_size"],
                wiring["spread_fits"],
                wiring["jobs"],
                fits.precompute,
            ),
        )
        if result is not None:
            with process_group.alone(), outputs.locked(folder):
                if not outputs.is_finished(folder):
                    _conclude(study, result, folder)
        process_group.gather(None)
    return folder


class ConfiguredFits:
    """Builds the config's `estimator` anew for each fold, and stores it once it is fitted."""

    def __init__(self, wiring: Wiring, study: Study) -> None:
        self.wiring, self.study, self.of_fold = wiring, study, wiring

    def precompute(self) -> None:
        """Where runs lack voxels, each fold fills them in its own way, and events' inputs cannot be shared."""
        features = self.study.cases.features
        if not (isinstance(features, Events) and features.store.lacks_voxels):
            self.wiring.scope(this_fold=self.study.first_fold)["estimator"].precompute(features)
            if self.study.linear and self.study.linear_permutations:
                self.study.linear.precompute(features)

    def make_estimator(self, fold: Fold) -> Estimator:
        torch.manual_seed(fold.fit.seed("weights"))
        self.of_fold = first = self.wiring.scope(this_fold=fold)
        if changes := self.wiring.config.get("second_stage"):
            # The encoder is trained as the config says, and then frozen under the model that `changes` describe.
            self.of_fold = self.wiring.scope(changes | {"frozen": True}, this_fold=fold)
            if (joint := first["attention_path"]) and not joint.frozen:
                second = self.of_fold["attention_path"]
                second.record = joint.fit(fold.X, fold.y, fold.fit).record
                second.path.encoder.load_state_dict(joint.path.encoder.state_dict())
        return self.of_fold["estimator"]

    def keep_and_explain(self, fold: Fold, estimator: Estimator, logits: dict[str, np.ndarray]) -> Explanations:
        is_final = fold.split == final_split(self.study.splits)
        if process_group.is_lead() and (is_final or self.study.keep_every_fit):
            mean = fold.X.mean_response() if fold.mean is None and is_final else fold.mean
            save_model(fold.fit.scratch.with_name("model.pt"), self._recipe(fold, estimator), estimator, mean)
        return self.study.explainer.of_fit(self.study.cases, fold, estimator, logits, is_final)

    def _recipe(self, fold: Fold, estimator: Estimator) -> Recipe:
        labels, source, features = self.study.cases.target.labels, self.study.source, fold.X
        samples, is_blend = features.samples, isinstance(estimator, Blend)
        borrowed = {"encoder": source.encoder_definition} if source else {}
        rules, regions = asdict(self.study.rules), features.regions if isinstance(features, Subjects) else None
        return Recipe(
            kind="decoding" if isinstance(features, Events) else "outcome" if rules["optional"] else "prognosis",
            classes=labels.names,
            class_counts=np.bincount(fold.y, minlength=len(labels.names)).tolist() if labels.names else [],
            simulated=samples.cohort.simulated,
            benchmark=samples.cohort.benchmark,
            events={name: rules[name] for name in ("label_column", "conditions", "event_filter", "cue_and_probe")},
            timing=samples.timing,
            n_frames=samples.n_frames,
            cleaning=features.store.strategy,
            layout=features.space.to_dict(),
            space=ModelSpace.of(samples.cohort),
            preprocessing=self.of_fold.describe("validate::preprocessing"),
            network=self.of_fold.describe("network" if is_blend else "estimator", borrowed),
            dense=self.wiring["dense"],
            estimates=isinstance(features, Events) and features.estimates and self.wiring["paths"] != "attention",
            target=labels.column,
            site=labels.site_column,
            covariates=list(labels.covariates) or None,
            adjust=labels.adjust,
            selection=labels.selection,
            regions=as_text(regions.of_point.astype("<i8")) if regions else None,
            n_regions=regions.count if regions else 0,
            fixed_answer=None if labels.names else fixed_answer(fold.y, 0).tolist(),
            is_abandoned=estimator.record.is_abandoned,
        )


def _conclude(study: Study, result: CrossValidation, folder: Path) -> None:
    cases, splits, source, features = study.cases, study.splits, study.source, study.cases.features
    final = final_split(splits).name
    write_bytes(claim_file(folder, "model.pt"), (fit_folder(folder, final) / "model.pt").read_bytes())
    provenance = Provenance.of(features.samples.cohort, features.store, cases.groups, splits)
    (source.extend(provenance, cases) if source else provenance).write(folder, result.evaluation.simulated)
    backdrop = brains.backdrop_of(features.store, features.samples.cohort)
    local = local_findings(study, result, folder, backdrop)
    further = [*([source.description] if source else []), *local.methods]
    further += [save_estimates(folder, cases)] if study.save_estimates else []
    sections = [
        *local.sections,
        *study.explainer.sections(cases, result, folder, backdrop),
        methods_section(cases, study.splitter, splits, result, further),
        fitting_section(result.fits),
        data_sections.data_section(features, backdrop, cases.target.labels),
        data_sections.splits_section(splits, cases.groups.kind, bool(result.fits[final].histories)),
    ]
    publish(folder, study.title, cases, result, [*(source.warnings if source else []), *local.warnings], sections)

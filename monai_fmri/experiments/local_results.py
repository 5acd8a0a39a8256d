"""The sections and sentences of a study's regions and searchlight, and those of a group of subjects."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from monai_fmri.cohorts.records import Cohort
from monai_fmri.cohorts.spaces import check_common_space
from monai_fmri.errors import InputError
from monai_fmri.evaluation.corrections import sign_flip_test
from monai_fmri.evaluation.cross_validation import CrossValidation, Explanations, part_name
from monai_fmri.evaluation.regions import RegionDecoding
from monai_fmri.evaluation.searchlight import Searchlight
from monai_fmri.experiments.schedule import stored_result
from monai_fmri.experiments.study import Study
from monai_fmri.explain.regions import MapWriter
from monai_fmri.images.geometry import moved
from monai_fmri.report import brains, local_decoding
from monai_fmri.report.page import Section
from monai_fmri.spaces.base import Space

LEAST_OVERLAP = 0.5
ONE_SUBJECT = "Only one subject was decoded, so any regions and searchlight are in that subject's folder in subjects/."
NO_GROUP_MAP = (
    "The subjects are not in a common space, so the searchlight has a map for each of them but none for the group."
)


@dataclass
class Findings:
    sections: list[Section] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def local_findings(study: Study, result: CrossValidation, folder: Path, backdrop: brains.Backdrop) -> Findings:
    found, count, simulated = Findings(), study.linear_permutations, result.evaluation.simulated
    for analysis in study.analyses:
        chance = result.evaluation.guessing["balanced_accuracy"]
        if isinstance(analysis, RegionDecoding):
            results, method = (
                local_decoding.region_results(analysis, result),
                local_decoding.regions_method(analysis, count),
            )
            found.sections.append(local_decoding.regions_section(folder, results, chance, method, simulated))
            found.warnings += local_decoding.empty_regions(results)
        else:
            maps = MapWriter(folder, analysis.features.space, study.explainer.regions, simulated)
            scores, p_values = local_decoding.searchlight_result(result.analyses[analysis.name])
            method = local_decoding.searchlight_method(analysis, count)
            found.sections.append(local_decoding.searchlight_section(maps, scores, p_values, chance, method, backdrop))
        found.methods.append(method)
    return found


def _parts(analysis: RegionDecoding | Searchlight, home: Path) -> list[Explanations]:
    return [stored_result(home, part_name(analysis, number)).explanations for number in range(analysis.n_parts)]


def group_findings(subjects: list[tuple[Study, Path, float]], cohort: Cohort, folder: Path) -> Findings:
    """From each subject's study, the folder of its results, and its level of chance."""
    found, (first, _, _), chance = Findings(), subjects[0], float(np.mean([own for _, _, own in subjects]))
    count, seed = first.linear_permutations, first.splitter.seed
    if first.analyses and len(subjects) == 1:
        return Findings(warnings=[ONE_SUBJECT])
    for at, analysis in enumerate(first.analyses):
        each = [(study.analyses[at], _parts(study.analyses[at], home), own) for study, home, own in subjects]
        tested = f" {local_decoding.OVER_SUBJECTS}." if count else ""
        if isinstance(analysis, RegionDecoding):
            results = local_decoding.group_region_results(each, count, seed)  # type: ignore[arg-type]
            method = local_decoding.regions_method(analysis, count) + tested
            found.sections.append(local_decoding.regions_section(folder, results, chance, method, cohort.simulated))
            found.warnings += local_decoding.empty_regions(results, " of some subjects (see subjects/)")
        elif (space := _common_space([one.features.space for one, _, _ in each], cohort)) is None:
            found.warnings.append(NO_GROUP_MAP)
        else:
            gains = np.array(
                [
                    _moved(local_decoding.joined(parts, "scores") - own, one.features.space, space)
                    for one, parts, own in each
                ]
            )
            p_values = sign_flip_test(gains, count, seed)[1] if count else None
            maps, method = (
                MapWriter(folder, space, first.explainer.regions, cohort.simulated),
                local_decoding.searchlight_method(analysis, count) + tested,
            )
            backdrop = brains.backdrop_of(replace(analysis.features.store, layout=space), cohort)
            found.sections.append(
                local_decoding.searchlight_section(
                    maps, gains.mean(axis=0) + chance, p_values, chance, method, backdrop
                )
            )
    return found


def _common_space(spaces: list[Space], cohort: Cohort) -> Space | None:
    """The first subject's points that all have, if their points are the same places."""
    first = spaces[0]
    try:
        check_common_space(cohort.runs)
    except InputError:
        return None
    masks = [moved(one.mask.astype(np.float32), one.grid, first.grid) > 0.99 for one in spaces]
    mask = np.all(masks, axis=0)
    return replace(first, mask=mask) if mask.sum() >= LEAST_OVERLAP * first.n_voxels else None


def _moved(packed: np.ndarray, source: Space, target: Space) -> np.ndarray:
    whole = np.zeros(source.grid.shape, np.float32)
    whole[source.mask] = packed
    return moved(whole, source.grid, target.grid)[target.mask]

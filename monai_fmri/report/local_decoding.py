"""Where decoding works: the table of regions and the searchlight's maps, of one study or of a group of subjects."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from scipy import stats

from monai_fmri.estimators.base import HEADLINE
from monai_fmri.evaluation.across_subjects import mean_over_subjects
from monai_fmri.evaluation.corrections import corrected_p, sign_flip_test
from monai_fmri.evaluation.cross_validation import CrossValidation, Explanations
from monai_fmri.evaluation.regions import RegionDecoding
from monai_fmri.evaluation.searchlight import Searchlight
from monai_fmri.explain.regions import BrainMap, MapWriter
from monai_fmri.report import brains, charts
from monai_fmri.report.page import Block, Section, Table, Text
from monai_fmri.tables import Row, write_table
from monai_fmri.targets.classes import balanced_accuracy
from monai_fmri.targets.results import Estimate
from monai_fmri.words import counted, listed
from monai_fmri.written import claim_file

LEVEL, MOST_DRAWN = 0.05, 30
MODEL = "a discriminant with no tuning (the nearest class mean after whitening, on unsmoothed responses)"
OVER_SUBJECTS = "Subjects' scores were tested against chance by flipping their signs"


@dataclass(frozen=True)
class RegionResult:
    """`score` is the balanced accuracy. A region with no analysed point has none, and no permutations give no p."""

    name: str
    size: int
    score: Estimate | None = None
    p: float | None = None
    p_corrected: float | None = None


def joined(parts: list[Explanations], key: str) -> np.ndarray:
    return torch.cat([part[key] for part in parts]).numpy()


def region_results(analysis: RegionDecoding, result: CrossValidation) -> list[RegionResult]:
    scores, predicted = (joined(result.analyses[analysis.name], key) for key in ("scores", "predicted"))
    first, is_tested = result.predictions.among(result.predictions.repeats == 0), scores.shape[1] > 1
    found = {}
    for name, own, classes in zip(analysis.decoded, scores, predicted, strict=True):
        predictions = replace(first, probabilities={HEADLINE: np.eye(len(result.evaluation.classes))[classes]})
        p_values = [float(corrected_p(own[0], null)) for null in (own, scores.max(axis=0)) if is_tested]
        found[name] = RegionResult(
            name, len(analysis.regions[name]), balanced_accuracy(predictions, HEADLINE), *p_values
        )
    return [found.get(name, RegionResult(name, 0)) for name in analysis.regions]


def group_region_results(
    each: list[tuple[RegionDecoding, list[Explanations], float]], count: int, seed: int
) -> list[RegionResult]:
    """From each subject's analysis, its parts and its level of chance, over the regions that every subject has."""
    scores = [dict(zip(one.decoded, joined(parts, "scores")[:, 0], strict=True)) for one, parts, _ in each]
    names, found = [name for name in scores[0] if all(name in own for own in scores)], {}
    table = np.array([[own[name] for name in names] for own in scores])
    p_values = sign_flip_test(table - [[chance] for _, _, chance in each], count, seed) if count and names else ()
    n_tested = [parts[0]["predicted"].shape[1] for _, parts, _ in each]
    for at, name in enumerate(names):
        size = round(np.mean([len(one.regions[name]) for one, _, _ in each]))
        score = mean_over_subjects([_as_proportion(value, n) for value, n in zip(table[:, at], n_tested, strict=True)])
        found[name] = RegionResult(name, size, score, *(float(p[at]) for p in p_values))
    return [found.get(name, RegionResult(name, 0)) for name in each[0][0].regions]


def _as_proportion(value: float, n: int) -> Estimate:
    return Estimate(value, list(stats.binomtest(round(value * n), n).proportion_ci(method="wilson")))


def regions_method(analysis: RegionDecoding, count: int) -> str:
    corrected = (
        f", and p values were corrected over regions by the maximum statistic of {count:,} permutations"
        if count
        else ""
    )
    return f"Each of {counted(len(analysis.decoded), 'region')} was decoded on the same folds by {MODEL}{corrected}."


def empty_regions(results: list[RegionResult], where: str = "") -> list[str]:
    """As a warning."""
    if not (names := [one.name for one in results if one.score is None]):
        return []
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return [
        f"No analysed point lies in the region {listed(names[:10])}{more}{where}, so it was not decoded. Check its "
        f"space "
        f"and `mask`."
    ]


def regions_section(folder: Path, results: list[RegionResult], chance: float, method: str, simulated: bool) -> Section:
    """Also writes `regions.tsv`."""
    rows: list[Row] = []
    for one in results:
        values = [float(one.score.value), *map(float, one.score.bounds)] if one.score else [None] * 3
        rows.append(
            {
                "region": one.name,
                "size": one.size,
                **dict(zip(("score", "low", "high"), values, strict=True)),
                "p": one.p,
                "p_corrected": one.p_corrected,
            }
        )
    write_table(claim_file(folder, "regions.tsv"), rows, simulated)
    ranked = sorted(((one, one.score) for one in results if one.score), key=lambda pair: -pair[1].value)
    blocks: list[Block] = [Text(method)]
    if ranked:
        points = {one.name: (score.value, score.bounds) for one, score in ranked[:MOST_DRAWN]}
        marked = [one.p_corrected is not None and one.p_corrected < LEVEL for one, _ in ranked]
        caption = (
            f"{'The best regions' if len(ranked) > MOST_DRAWN else 'Regions'}, with 95% intervals. "
            f"Blue: corrected p < {LEVEL}."
        )
        cells = [
            [one.name, one.size, f"{score}", *("" if p is None else f"{p:.3g}" for p in (one.p, one.p_corrected))]
            for one, score in ranked
        ]
        blocks += [
            charts.scores(points, "Balanced accuracy", chance, caption, marked),
            Table(
                ["Region", "Size", "Balanced accuracy (95% interval)", "p", "Corrected p"],
                cells,
                "regions.tsv",
                len(cells) > 12,
            ),
        ]
    return Section("Regions", blocks)


def searchlight_result(parts: list[Explanations]) -> tuple[np.ndarray, np.ndarray | None]:
    """Each point's score, and its corrected p if there were permutations."""
    scores, maxima = joined(parts, "scores"), np.max([part["maxima"].numpy() for part in parts], axis=0)
    return scores, corrected_p(scores, maxima) if len(maxima) > 1 else None


def searchlight_method(analysis: Searchlight, count: int) -> str:
    along = " along the cortex" if analysis.features.space.grid.kind == "surface" else ""
    corrected = (
        f", and p values were corrected over the map by the maximum statistic of {count:,} permutations"
        if count
        else ""
    )
    return f"A searchlight of radius {analysis.radius:g} mm{along} applied {MODEL} on the same folds{corrected}."


def searchlight_section(
    maps: MapWriter,
    scores: np.ndarray,
    p_values: np.ndarray | None,
    chance: float,
    method: str,
    backdrop: brains.Backdrop,
) -> Section:
    """`scores` and `p_values` are packed. Also writes their maps, and `searchlight_peaks.tsv`."""
    space = maps.layout

    def unpacked(values: np.ndarray) -> np.ndarray:
        return space.unpack(torch.from_numpy(values)).numpy()

    file, gains = maps.write("searchlight", unpacked(scores)[None]), (scores - chance).clip(0)
    finding, detail = "It was not tested.", "all points"
    if p_values is not None:
        maps.write("searchlight_p_corrected", 1 + unpacked(p_values - 1)[None], background=1.0)
        is_found = p_values < LEVEL
        finding = f"Corrected p is below {LEVEL} at {is_found.sum():,} of {space.n_voxels:,} {space.grid.points}."
        gains, detail = (gains * is_found, f"corrected p < {LEVEL}") if is_found.any() else (gains, "not significant")
    maps.maps.append(
        BrainMap("searchlight", "Searchlight", unpacked(gains), file, detail, "balanced accuracy above chance")
    )
    peaks = maps.peaks(name="searchlight_peaks.tsv", most=10)
    introduction = {"searchlight": f"{method} {finding}"}
    return Section(
        "Searchlight",
        brains.map_blocks(backdrop, maps.maps, introduction, peaks, "searchlight_peaks.tsv")
        or [Text(introduction["searchlight"])],
    )

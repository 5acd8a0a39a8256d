"""A score for each site."""

from pathlib import Path

import numpy as np

from monai_fmri.estimators.base import HEADLINE
from monai_fmri.report.page import Section, Table
from monai_fmri.report.results import title_of
from monai_fmri.tables import Row, write_table
from monai_fmri.targets.base import Target
from monai_fmri.targets.predictions import Predictions
from monai_fmri.written import claim_file


def sites_section(folder: Path, target: Target, predictions: Predictions, simulated: bool) -> Section:
    """Also writes `sites.tsv`. A site with one outcome has no score."""
    sites, measure = target.labels.sites[predictions.rows], target.measure
    if len(set(sites)) < 2:
        return Section("")
    rows, cells = list[Row](), list[list[object]]()
    for site in np.unique(sites).tolist():
        own = predictions.among(sites == site)
        score = target.scores(own, HEADLINE)[measure] if np.ptp(own.labels) else None
        values = [float(score.value), *map(float, score.bounds)] if score else [None] * 3
        rows.append({"site": site, "n_test": own.n_test, **dict(zip((measure, "low", "high"), values, strict=True))})
        cells.append([site, own.n_test, f"{score}" if score else "one outcome only"])
    write_table(claim_file(folder, "sites.tsv"), rows, simulated)
    return Section(
        "Each site", [Table(["Site", "Subjects", f"{title_of(measure)} (95% interval)"], cells, "sites.tsv")]
    )

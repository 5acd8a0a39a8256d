"""Run variants of one config and tabulate them beside the paper's figures."""

from pathlib import Path
from typing import Any

import numpy as np
from monai.bundle import ConfigParser

from monai_fmri import process_group
from monai_fmri.experiments import outputs
from monai_fmri.experiments.training import run_study
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.files import read_json
from monai_fmri.report import overviews
from monai_fmri.report.page import write_report
from monai_fmri.tables import write_table
from monai_fmri.written import claim_file


def compare(wiring: Wiring) -> Path:
    """The config's `comparison` has a `title` and `variants`.

    A variant may have a `title`, an `overlay` file, other `changes`, the `paper`'s mean and deviation, a `figure` to
    plot its learning curve in, and a `source`: an earlier variant to transfer from, in the given `mode`.
    """
    plan = wiring.config["comparison"]
    distinct = {str(variant.get("changes")): variant.get("changes", {}) for variant in plan["variants"].values()}
    data = [
        outputs.cases_digest(Wiring(wiring.changed(changes), wiring.folder)["cases"]) for changes in distinct.values()
    ]
    with outputs.claimed(wiring, data) as folder:
        if not outputs.is_finished(folder):
            homes = {name: outputs.child_folder(folder, f"variants/{name}") for name in plan["variants"]}
            _run_variants(wiring, plan, homes)
            if process_group.is_lead() and all((home / outputs.FINISHED).exists() for home in homes.values()):
                with outputs.locked(folder):
                    _conclude(folder, plan, homes, wiring["cohort"].simulated)
    return folder


def _run_variants(wiring: Wiring, plan: dict[str, Any], homes: dict[str, Path]) -> None:
    for name, variant in plan["variants"].items():
        changes = ConfigParser.load_config_file(wiring.folder / variant["overlay"]) if "overlay" in variant else {}
        changes |= {**variant.get("changes", {}), "overwrite": False}
        if "source" in variant:
            if not outputs.is_finished(homes[variant["source"]]):
                continue  # Other tasks of an array are still fitting it.
            changes |= {"model_dir": str(homes[variant["source"]]), "mode": variant["mode"], "same_subjects": True}
            changes["voxel_size"] = None  # The source's grid has it.
        outputs.log.info("%s", variant["title"])
        run_study(Wiring(wiring.changed(changes), wiring.folder, {"output_dir": homes[name]}))


def _conclude(folder: Path, plan: dict[str, Any], homes: dict[str, Path], simulated: bool) -> None:
    each = {name: read_json(home / outputs.FINISHED) for name, home in homes.items()}
    rows = [_row(name, variant, each[name]) for name, variant in plan["variants"].items()]
    write_table(claim_file(folder, "table.tsv"), rows, simulated)
    write_report(folder, plan["title"], simulated, overviews.comparison_sections(rows, plan["variants"], each))
    summary, warnings = (
        overviews.comparison_summary(plan["title"], rows, each),
        overviews.comparison_warnings(rows, each),
    )
    outputs.finish(folder, {"simulated": simulated, "variants": rows}, summary, warnings)


def _row(name: str, variant: dict[str, Any], metrics: dict[str, Any]) -> dict[str, Any]:
    accuracies, paper = metrics["accuracy_by_repeat"], variant.get("paper", [None, None])
    return {
        "variant": name,
        "model": variant["title"],
        "mean": float(np.mean(accuracies)),
        "deviation": float(np.std(accuracies, ddof=1)) if len(accuracies) > 1 else None,
        "splits": len(accuracies),
        "chance": metrics["chance"],
        "paper_mean": paper[0],
        "paper_deviation": paper[1],
    }

"""Run variants of one config and tabulate them beside the paper's figures."""

from pathlib import Path
from typing import Any

import numpy as np
from monai.bundle import ConfigParser

from monai_fmri.cohorts.tables import write_table
from monai_fmri.data import team
from monai_fmri.experiments import outputs
from monai_fmri.experiments.decoding import cross_validate
from monai_fmri.experiments.wiring import Wiring
from monai_fmri.files import read_json
from monai_fmri.report import overviews
from monai_fmri.report.page import write_report


def compare(wiring: Wiring) -> Path:
    """The config's `comparison` has a `title` and `variants`.

    A variant may have a `title`, an `overlay` file, other `changes`, the `paper`'s mean and deviation, a `figure` to
    plot its learning curve in, and a `source`: an earlier variant to transfer from, in the given `mode`.
    """
    plan = wiring.config["comparison"]
    wiring = wiring.keeping("hardware", "data_folder")
    first = wiring.keeping("cohort")
    simulated = first["cohort"].simulated
    folder = outputs.claim_output(first, outputs.samples_digest(first["samples"]), first["store"].identity)[1]
    if outputs.is_finished(folder):
        return outputs.announce(folder)
    homes = {name: folder / "variants" / name for name in plan["variants"]}
    for name, variant in plan["variants"].items():
        changes = ConfigParser.load_config_file(wiring.folder / variant["overlay"]) if "overlay" in variant else {}
        changes |= {**variant.get("changes", {}), "overwrite": False}
        if "source" in variant:
            if not outputs.is_finished(homes[variant["source"]]):
                continue  # Other tasks of an array are still fitting it.
            changes |= plan["transfer"] | {"model_dir": str(homes[variant["source"]]), "mode": variant["mode"]}
        outputs.log.info("%s", variant["title"])
        cross_validate(wiring.derive(changes, output_dir=homes[name]))
    if team.is_lead() and all((home / outputs.FINISHED).exists() for home in homes.values()):
        each = {name: read_json(home / outputs.FINISHED) for name, home in homes.items()}
        rows = [_row(name, variant, each[name]) for name, variant in plan["variants"].items()]
        with outputs.locked(folder):
            write_table(folder / "table.tsv", rows, simulated)
            write_report(folder, plan["title"], simulated, overviews.comparison_sections(rows, plan["variants"], each))
            lines = [f"  {row['model']}: {overviews.mean_and_deviation(row['mean'], row['deviation'])}" for row in rows]
            outputs.finish(folder, {"simulated": simulated, "variants": rows}, "\n".join([plan["title"], *lines]))
    return outputs.announce(folder)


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

"""The `monai-fmri` command: everything that is not an experiment. Imports wait until a command needs them."""

import argparse
import ast
import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from monai_fmri import __version__
from monai_fmri.errors import InputError, exit_on_user_error
from monai_fmri.files import require_empty, resource

SIMULATION_OPTIONS: dict[str, dict[str, Any]] = {
    "subjects": {"type": int},
    "runs": {"type": int, "help": "for each subject (blocks, axcpt)"},
    "effect": {"type": float, "help": "the planted response, in percent signal change; 0 for none"},
    "voxel_size": {"type": float, "help": "in millimetres (default 12)"},
    "seed": {"type": int},
    "evs": {"help": "hcp: a folder in HCP layout whose EV files the images follow"},
    "trials": {"type": int, "help": "axcpt: trials in a run"},
    "effect_in": {"nargs": "+", "choices": ["AX", "AY", "BX", "BY"], "help": "axcpt: the trial types with the effect"},
    "fingerprint": {"type": float, "help": "axcpt: the size of each subject's own pattern, in percent"},
    "sites": {"type": int, "help": "axcpt: the number of scanners"},
    "confound": {"choices": ["motion", "noise", "site"], "help": "axcpt: what else differs with the outcome"},
}


def _literal(text: str) -> Any:
    """A list or a mapping as the bundles' command line takes it, or as JSON; else the text itself."""
    for parse in (ast.literal_eval, json.loads) if text.lstrip().startswith(("[", "{", "(")) else ():
        with suppress(ValueError, SyntaxError):
            return parse(text)
    return text


def _mapping(text: str) -> dict[str, Any]:
    if not isinstance(value := _literal(text), dict):
        raise argparse.ArgumentTypeError("""expected a mapping, as in "{'echo': 2}\"""")
    return value


def _flag(text: str) -> bool:
    return ("false", "true").index(text.lower()) == 1


SELECTION_OPTIONS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(
        ("task", "session", "conditions", "exclude", "confounds", "phase_encoding"), {"nargs": "+", "type": _literal}
    ),
    **dict.fromkeys(("data_list", "label_column", "space", "raw_dir", "benchmark", "participants"), {}),
    **dict.fromkeys(("select", "event_filter"), {"type": _mapping, "metavar": "MAPPING"}),
    "repetition_time": {"type": float},
    "within_subject": {"nargs": "?", "const": True, "type": _flag},
}


def copy_bundles(dest: Path) -> None:
    bundles = sorted(path.parent for path in resource("bundles").glob("*/train.json"))
    for bundle in bundles:
        require_empty(dest / bundle.name)
    for bundle in bundles:
        shutil.copytree(bundle, dest / bundle.name, dirs_exist_ok=True)
    print(f"Copied {', '.join(bundle.name for bundle in bundles)} to {dest}")


def list_data(dir: Path, output: Path | None = None, **settings: Any) -> None:
    from monai_fmri.cohorts.data_list import write_data_list
    from monai_fmri.cohorts.events import EventRules
    from monai_fmri.cohorts.load import load_cohort
    from monai_fmri.data.overview import overview
    from monai_fmri.errors import Problems

    settings = {
        name: value[0] if isinstance(value, list) and len(value) == 1 else value for name, value in settings.items()
    }
    rules = {name: settings.pop(name) for name in ("label_column", "conditions", "event_filter") if name in settings}
    problems = Problems()
    cohort = load_cohort(dir, events=EventRules(**rules, all_listed=True), problems=problems, **settings)
    lines, caveats = overview(cohort, settings.get("confounds", "auto"), problems)
    print("\n".join(lines))
    problems.raise_if_any(most=None, n_runs=len({*problems.runs, *(run.name for run in cohort.runs)}))
    print(f"No errors, but {'; and '.join(caveats)}." if caveats else "No problems.")
    if output:
        write_data_list(output, cohort)
        print(f"Wrote {output}; its paths are relative to {dir}.")


def simulate(dest: Path, design: str, **options: Any) -> None:
    import inspect

    from monai_fmri.cohorts.simulation import axcpt, blocks, hcp

    simulators: dict[str, Any] = {
        "blocks": blocks.simulate_blocks,
        "hcp": hcp.simulate_hcp,
        "axcpt": axcpt.simulate_axcpt,
    }
    for name, value in options.items():
        if name not in inspect.signature(simulators[design]).parameters:
            raise InputError(f"--{name} does not apply to --design {design}.")
        least = {"seed": 0, "effect": 0, "fingerprint": 0}.get(name, 1)
        if isinstance(value, int | float) and not value >= least:
            raise InputError(f"--{name} must be at least {least}.")
    print(f"Wrote a simulated cohort to {simulators[design](dest, **options)}; simulation.json says what is planted.")


def export(model_dir: Path, dest: Path, **options: Any) -> None:
    from monai_fmri.experiments.export import export_bundle

    print(f"Exported to {export_bundle(model_dir, dest, **options)}. Complete docs/README.md before you share it.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "monai-fmri", description="Tools round the bundles. Experiments run with `python -m monai.bundle run`."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, job: Any, help: str, paths: Sequence[str], options: dict[str, dict[str, Any]]) -> None:
        sub = commands.add_parser(name, help=help, description=help, argument_default=argparse.SUPPRESS)
        sub.set_defaults(job=job)
        for path in paths:
            sub.add_argument(path, type=Path, metavar=path.upper())
        for option, details in options.items():
            sub.add_argument(f"--{option}", **details)

    output = {"output": {"type": Path, "metavar": "FILE", "help": "write a MONAI data list here"}}
    design = {"design": {"choices": ["blocks", "hcp", "axcpt"], "default": "blocks"}}
    credits = {"authors": {"help": "who made the model"}, "data_source": {"help": "where its data came from"}}
    trust = {"trust": {"nargs": "+", "metavar": "CLASS", "help": "classes of your own that the model may build"}}
    command("bundles", copy_bundles, "copy the bundles to a folder", ["dest"], {})
    command("datalist", list_data, "check a folder and print what was found", ["dir"], output | SELECTION_OPTIONS)
    command("simulate", simulate, "write a simulated cohort with a known answer", ["dest"], design | SIMULATION_OPTIONS)
    command("export", export, "make a model-zoo entry of a finished run", ["model_dir", "dest"], credits | trust)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(_parser().parse_args(arguments))
    with exit_on_user_error():
        options.pop("job")(**options)

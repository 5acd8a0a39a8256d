"""The `monai-fmri` command. Imports wait until a command needs them."""

import argparse
import ast
import gc
import json
import shutil
import sys
import textwrap
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from monai_fmri import __version__
from monai_fmri.errors import InputError, exit_on_user_error
from monai_fmri.experiments.config_files import config_files
from monai_fmri.experiments.settings import MEANINGS, SETTINGS, TOPICS, checked, shown
from monai_fmri.files import Json, JsonValue, read_json, require_empty, resource

RUN_HELP = """usage: monai-fmri run BUNDLE [CONFIG ...] [--SETTING VALUE ...]

BUNDLE is band, band_transfer, axcpt, outcome or a folder. CONFIG is train (the default), evaluate or inference, and
then any overlays: the bundle's by name, such as paper, or files of your own ending in .json."""
DATALIST_SETTINGS = (
    "data_list", "task", "session", "exclude", "space", "select", "raw_dir", "participants", "repetition_time",
    "benchmark", "phase_encoding", "label_column", "conditions", "event_filter", "confounds", "within_subject",
)  # fmt: skip
SIMULATION_OPTIONS: dict[str, Json] = {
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


def _literal(text: str) -> object:
    """A number, a list or a mapping, as Python or JSON writes it; else the text itself."""
    for parse in (ast.literal_eval, json.loads):
        with suppress(ValueError, SyntaxError):
            return parse(text)
    return text


def _value(name: str, words: list[str]) -> object:
    """A setting from the shell's words. Names and paths stay text, and a list's items may also be joined by commas."""
    kind = SETTINGS.get(name)
    if not words:
        return True
    if kind is None or (words[0].lstrip().startswith(("[", "{", "(")) and (kind.is_list or not kind.is_text)):
        return _literal(" ".join(words))
    items = words[0].split(",") if len(words) == 1 and kind.is_list else words
    values = [item if kind.is_text else _literal(item) for item in items]
    return values[0] if len(values) == 1 else values


def _settings(words: list[str]) -> Json:
    """From `--name value ...` and `--name=value`."""
    given: dict[str, list[str]] = {}
    for word in words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            given[name] = [value] if equals else []
        elif not given:
            raise InputError(f"{word!r} belongs to no setting. Write settings as --name value.")
        else:
            given[name].append(word)
    return {name: _value(name, values) for name, values in given.items()}


def _settings_help(defaults: Json) -> str:
    lines = []
    for topic, names in TOPICS.items():
        if listed := [name for name in names if name in defaults]:
            lines += ["", f"{topic}:"]
        for name in listed:
            default = f" (default: {text})" if (text := shown(defaults[name])) else ""
            lines += textwrap.wrap(
                f"{'--' + name:<24}{MEANINGS[name]}{default}", 118, initial_indent="  ", subsequent_indent=" " * 26
            )
    return "\n".join(lines)


def run(words: list[str]) -> None:
    """Parsed by hand, because the settings depend on the bundle."""
    names = list(takewhile(lambda word: not word.startswith("-"), words))
    bundle, *configs = names or ["band"]
    if not configs or configs[0] not in ("train", "evaluate", "inference"):
        configs.insert(0, "train")
    files = config_files(bundle, configs)
    if not names or {"-h", "--help"} & set(words):
        defaults = {name: value for file in files for name, value in read_json(file).items()}
        print(f"{RUN_HELP}\n\nSettings of {bundle} {' '.join(configs)}\n{_settings_help(defaults)}")
        return
    gc.disable()  # Collections would walk all that PyTorch and MONAI import, both now and later.
    from monai_fmri import api

    gc.freeze()
    gc.enable()
    sys.path.append(str(Path.cwd()))  # As under `python -m`, a config may name a file of your own here.
    api.run(bundle, configs, **_settings(words[len(names) :]))


def copy_bundles(dest: Path) -> None:
    bundles = sorted(path.parent for path in resource("bundles").glob("*/train.json"))
    for bundle in bundles:
        require_empty(dest / bundle.name)
    for bundle in bundles:
        shutil.copytree(bundle, dest / bundle.name, dirs_exist_ok=True)
    print(f"Copied {', '.join(bundle.name for bundle in bundles)} to {dest}")


def list_data(dir: Path, output: Path | None = None, **words: list[str]) -> None:
    from monai_fmri.cohorts.data_list import write_data_list
    from monai_fmri.cohorts.events import EventRules
    from monai_fmri.cohorts.load import load_cohort
    from monai_fmri.data.overview import overview
    from monai_fmri.errors import Problems

    settings = {name: checked(name, _value(name, given)) for name, given in words.items()}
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


def simulate(dest: Path, design: str, **options: JsonValue) -> None:
    import inspect

    from monai_fmri.cohorts.simulation import axcpt, blocks, hcp

    simulators: dict[str, Callable[..., Path]] = {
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


def export(model_dir: Path, dest: Path, **options: JsonValue) -> None:
    from monai_fmri.experiments.export import export_bundle

    print(f"Exported to {export_bundle(model_dir, dest, **options)}. Complete docs/README.md before you share it.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("monai-fmri", description="Learn from task fMRI.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, job: Callable[..., None], help: str, paths: Sequence[str], options: dict[str, Json]) -> None:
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
    selection = {name: {"nargs": "*", "metavar": "VALUE", "help": MEANINGS[name]} for name in DATALIST_SETTINGS}
    commands.add_parser("run", help="train, evaluate or predict with a bundle; `run BUNDLE --help` lists its settings")
    command("bundles", copy_bundles, "copy the bundles to a folder", ["dest"], {})
    command("datalist", list_data, "check a folder and print what was found", ["dir"], output | selection)
    command("simulate", simulate, "write a simulated cohort with a known answer", ["dest"], design | SIMULATION_OPTIONS)
    command(
        "export",
        export,
        "make a model-zoo entry of a run, or renew an old entry",
        ["model_dir", "dest"],
        credits | trust,
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    with exit_on_user_error():
        if words[:1] == ["run"]:
            return run(words[1:])
        options = vars(_parser().parse_args(words))
        return options.pop("job")(**options)

"""The two entry points of every bundle config: `check_settings` in "initialize", and `run` in "run"."""

import gc
import inspect
import json
import os
import re
import sys
from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from difflib import get_close_matches
from pathlib import Path
from types import FrameType
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow, create_workflow
from monai.utils import ensure_tuple

from monai_fmri.cores import given_cores, using_threads
from monai_fmri.engines.processes import joined
from monai_fmri.errors import InputError, exit_on_user_error
from monai_fmri.experiments import applying, comparison, outputs, training
from monai_fmri.experiments.settings import LITERAL, MEANINGS, SETTINGS, Verbatim, checked, refuse_unknown
from monai_fmri.experiments.wiring import Wiring, is_wired
from monai_fmri.process_group import Launch

JOBS = {"train": training.train, "evaluate": applying.evaluate, "infer": applying.infer, "compare": comparison.compare}


def _calling_frame(matches: Callable[[FrameType], bool]) -> FrameType | None:
    frame = inspect.currentframe()
    while frame is not None and not matches(frame):
        frame = frame.f_back
    return frame


def running_workflow() -> ConfigWorkflow:
    """MONAI gives a config no handle on the workflow that runs it, so look up the call stack."""
    frame = _calling_frame(lambda frame: isinstance(frame.f_locals.get("self"), ConfigWorkflow))
    if frame is None:
        raise RuntimeError("this must be called from a bundle config that MONAI's ConfigWorkflow is running")
    return frame.f_locals["self"]


def check_settings() -> None:
    """Refuse settings that do not exist or hold the wrong kind of value."""
    workflow = running_workflow()
    config = workflow.parser.get()
    if getattr(sys.modules["__main__"], "__package__", None) == "monai.bundle":
        gc.freeze()  # Else collections, and the exit, walk all that PyTorch and MONAI imported: over a second.
    with exit_on_user_error():
        if "monai_fmri.experiments." in str(config.get("run")):
            raise InputError(
                "this config was written for monai_fmri 0.1.0. Renew an exported entry with "
                "`monai-fmri export OLD NEW`, and a copy of the bundles with `monai-fmri bundles DEST`."
            )
        if frame := _calling_frame(lambda frame: frame.f_code is create_workflow.__code__):
            # MONAI drops None, and has by now rewritten any # in a value; these are the settings as given.
            given = frame.f_locals["kwargs"] | frame.f_locals["_args"]
            own = inspect.signature(ConfigWorkflow).parameters
            overrides = {name: value for name, value in given.items() if name not in own}
            config.update(_given_settings(frame.f_locals["config_file"], overrides))
        for name in SETTINGS.keys() & config.keys():
            if name in LITERAL or not is_wired(config[name]):
                config[name] = checked(name, config[name])
    if config.get("bundle_root") == ".":
        folder = workflow.config_root_path
        config["bundle_root"] = str(folder.parent if folder.name == "configs" else folder)
    workflow.as_given = {name: deepcopy(config[name]) for name in SETTINGS.keys() & config.keys()}  # type: ignore[attr-defined]
    for name in LITERAL & config.keys():
        config[name] = Verbatim(config[name]) if re.search("[%#$@]", str(config[name])) else config[name]
    workflow.parser.parse(reset=True)


def _given_settings(config_file: Any, overrides: dict[str, Any]) -> dict[str, Any]:
    files, merged = ensure_tuple(config_file), ConfigParser.load_config_files(config_file)
    first, everything = ConfigParser.load_config_file(files[0]), json.dumps(merged)
    for file in files[1:]:
        for name in ConfigParser.load_config_file(file).keys() & merged.keys() - first.keys():
            if not re.search(rf"@{re.escape(name)}\b", everything) and get_close_matches(name, list(first), cutoff=0.8):
                refuse_unknown(name, first, f"{file}: ")
    for name in overrides:
        if re.split("#|::", name)[0] not in merged:
            refuse_unknown(name, merged)
    return {name: value for name, value in (merged | overrides).items() if name in SETTINGS}


def run(job: str) -> Path:
    """Run one of `JOBS` on the config as MONAI merged it, and return the folder of results."""
    workflow = running_workflow()
    config = dict(workflow.parser.get())
    for name, given in getattr(workflow, "as_given", {}).items():
        # Each parse rewrites a #, even in a path.
        if isinstance(config[name], Verbatim) or str(given).replace("#", "::") == str(config[name]):
            config[name] = given
    with exit_on_user_error(), using_threads(given_cores()):
        wiring = Wiring(config, workflow.config_root_path)
        for name in (name for name in config.get("_meta_", {}).get("required_settings", []) if not config[name]):
            raise InputError(f"set `{name}`. {MEANINGS[name]}.")
        is_shared = Launch.of(os.environ).size > 1
        if is_shared and not wiring["distributed"]:
            raise InputError("several processes were started: add multi_gpu_train.json to `config_file`.")
        hardware = wiring["hardware"]  # Built now, so that a wrong `device` stops the job before anything is written.
        with joined(hardware, wiring["cache_dir"]) if is_shared else nullcontext():
            return outputs.announce(JOBS[job](wiring))

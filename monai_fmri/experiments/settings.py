"""What each setting may hold. MONAI accepts any flag with any value, so mistakes are caught here."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import PurePath
from typing import Any

from monai_fmri.cohorts.events import as_texts
from monai_fmri.errors import InputError

Check = Callable[[Any], Any]


@dataclass(frozen=True)
class Verbatim:
    """A value that MONAI's parser does not look into."""

    value: Any


class Expected(Exception):
    pass


def path(value: Any) -> str:
    if not isinstance(value, str | PurePath):
        raise Expected("a path; the command line read it as something else, so quote it twice, as in '\"2024_01\"'")
    return str(value)


def text(value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise Expected("one name")
    return str(value)


def texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        raise Expected("a name or a list of names")
    return as_texts(value)


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Expected("a mapping, as in \"{'correct': 1}\"")
    return {str(key): inner for key, inner in value.items()}


def flag(value: Any) -> bool:
    if str(value).lower() not in ("true", "false", "1", "0"):
        raise Expected("true or false")
    return str(value).lower() in ("true", "1")


def number(least: float = -1e9, *, whole: bool = False, above: bool = False) -> Check:
    def check(value: Any) -> float:
        is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
        if not is_number or not least <= value <= 2**31 or (above and value == least):
            bound = f" {'above' if above else 'of at least'} {least:g}" * (least > -1e9)
            raise Expected(f"a {'whole ' * whole}number{bound}")
        return value

    return check


def several(check: Check) -> Check:
    return lambda value: [check(item) for item in (value if isinstance(value, list | tuple) else [value])]


def choice(*options: str) -> Check:
    def check(value: Any) -> str:
        if value not in options:
            raise Expected(f"one of {', '.join(options)}")
        return value

    return check


def optional(check: Check) -> Check:
    return lambda value: None if value is None or value in ("none", "null") else check(value)


def or_auto(check: Check) -> Check:
    return lambda value: value if value == "auto" else check(value)


count, positive, weight = number(1, whole=True), number(0, above=True), number(0)
PATHS = "dataset_dir data_list raw_dir participants output_dir cache_dir model_dir mask atlas atlas_labels"
# These hold users' own words, which are never read as MONAI references or expressions.
LITERAL: dict[str, Check] = {
    **dict.fromkeys(
        ("task", "session", "covariates", "phase_encoding", "cue_and_probe", "trust", "exclude"), optional(texts)
    ),
    **dict.fromkeys(("space", "group", "target", "site"), optional(text)),
    **dict.fromkeys(("select", "event_filter"), optional(mapping)),
    "positive": lambda value: None if value is None else text(value),
    "label_column": optional(text),
    "trial_types": texts,
    "conditions": optional(lambda value: mapping(value) if isinstance(value, dict) else texts(value)),
    "confounds": lambda value: value if isinstance(value, str) else texts(value),
}
SETTINGS: dict[str, Check] = {
    **LITERAL,
    **dict.fromkeys(PATHS.split(), optional(path)),
    **dict.fromkeys(("overwrite", "within_subject", "leave_site_out", "compile", "paper_tables"), flag),
    **dict.fromkeys(("distributed", "frame_loss"), flag),
    **dict.fromkeys(("spread_fits", "sliding", "same_subjects", "dense"), or_auto(flag)),
    **dict.fromkeys(
        ("epochs", "repeats", "batch_size", "stride", "least_steps", "array_size", "ensemble_epochs"), count
    ),
    **dict.fromkeys(("patience", "micro_batch", "map_frame", "max_voxels", "trials_per_subject"), optional(count)),
    **dict.fromkeys(("seed", "array_index", "permutations", "pipeline_permutations", "explain"), number(0, whole=True)),
    **dict.fromkeys(("window", "voxel_size", "repetition_time", "motion_threshold"), optional(positive)),
    **dict.fromkeys(("reconstruction_weight", "site_adversarial", "site_mmd", "probe_delay"), weight),
    **dict.fromkeys(("cue_offsets", "probe_offsets"), several(number())),
    "benchmark": optional(text),
    "folds": optional(number(2, whole=True)),
    "delay": number(),
    "merge_gap": optional(weight),
    "smoothing": optional(several(weight)),
    "learning_rate": positive,
    "beta": or_auto(positive),
    **dict.fromkeys(("widths", "hidden"), several(count)),
    "window_frames": count,
    "paper_width": number(2, whole=True),
    "device": optional(text),
    "precision": choice("auto", "float32", "bfloat16"),
    "scale": choice("zscore", "percent", "none"),
    "mode": choice("finetune", "frozen", "scratch"),
    "paths": text,
    "embedding": choice("first", "last"),
    "transfer_schemes": several(choice("finetune", "scratch", "freeze1", "freeze2", "freeze3")),
}


def checked(name: str, value: Any, check: Check | None = None) -> Any:
    value = value.value if isinstance(value, Verbatim) else value
    try:
        return (check or SETTINGS[name])(value)
    except Expected as expected:
        raise InputError(f"`{name}` is {value!r}, but must be {expected}.") from None


def refuse_unknown(name: str, known: Collection[str], where: str = "") -> None:
    settings = [key for key in known if key in SETTINGS]
    close = get_close_matches(name, settings, n=1) or get_close_matches(name, list(known), n=1)
    hint = f"Did you mean `{close[0]}`?" if close else f"The settings are: {', '.join(settings)}."
    raise InputError(f"{where}this config has no setting `{name}`. {hint}")

"""Every setting, with its check and its meaning. Its default is in each bundle's config.

MONAI accepts any flag with any value, so mistakes are caught here. `docs/settings.md` and `--help` are made from this.
"""

from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from monai_fmri.errors import InputError
from monai_fmri.experiments.setting_kinds import (
    COUNT,
    FLAG,
    MAPPING,
    NAME,
    PATH,
    POSITIVE,
    TEXT,
    TEXT_OR_TEXTS,
    TEXTS,
    TEXTS_OR_MAPPING,
    WEIGHT,
    WHOLE,
    Kind,
    choice,
    number,
    optional,
    or_auto,
    several,
)  # fmt: skip

SCHEMES = ("finetune", "scratch", "freeze1", "freeze2", "freeze3")
TOPICS: dict[str, dict[str, tuple[Kind, str]]] = {
    "Files": {
        "dataset_dir": (PATH, "The data folder. With no data, training uses a simulated cohort"),
        "data_list": (PATH, "A list of runs or of ready-made maps, in place of those found in the folder"),
        "output_dir": (PATH, "Results; else a fresh folder in `runs/`. The same command resumes an unfinished one"),
        "overwrite": (FLAG, "Replace a finished result, or one made with other settings"),
        "cache_dir": (PATH, "Prepared runs; else `~/.cache/monai_fmri`"),
        "model_dir": (PATH, "A finished run or an exported bundle, to apply or to transfer from"),
        "trust": (optional(TEXTS), "Classes of your own that the model file may build, as in `mine.Encoder`"),
    },
    "Runs and events": {
        "task": (optional(TEXTS), "One or several; else all"),
        "session": (optional(TEXTS), "One or several; else all"),
        "exclude": (optional(TEXTS), "What to leave out: `sub-03`, `sub-04_run-2` or an image's path; `*` is any text"),
        "space": (optional(TEXT), "The template, where runs come in several; `fsLR` or `fsaverage5` for surfaces"),
        "select": (optional(MAPPING), "The version of each run, as in `\"{'echo': 2}\"`"),
        "raw_dir": (PATH, "The folder with a derivative's events, if it is not found"),
        "participants": (PATH, "Another table of subjects, such as HCP's families"),
        "repetition_time": (optional(POSITIVE), "Seconds, for runs whose sidecar states none"),
        "benchmark": (
            optional(NAME),
            "HCP's classes: `seven_task` unless `seven_task_b`, `motor`, `wm`, `without_motor`, `without_wm`, or a "
            "file like those in `data_lists/hcp`",
        ),
        "phase_encoding": (optional(TEXTS), "HCP: `LR` or `RL`; else both"),
        "label_column": (optional(TEXT), "The events column with the class; `task` uses the run's task"),
        "conditions": (optional(TEXTS_OR_MAPPING), "Values to use, or `{class: [values]}` to merge; else all"),
        "event_filter": (optional(MAPPING), "Rows to keep, as in `\"{'correct': 1}\"`"),
        "delay": (number(), "Seconds from the onset to the first frame"),
    },
    "Preparing scans": {
        "mask": (PATH, "An image, or `grey_matter` for nilearn's MNI template; else the brain"),
        "voxel_size": (optional(POSITIVE), "Millimetres; else the data's"),
        "parcellation": (PATH, "A label image or `.dlabel.nii` that averages volumes or surfaces to parcels"),
        "mesh": (optional(TEXTS), "A surface's left and right midthickness, as GIFTI; else one that is found"),
        "confounds": (
            TEXT_OR_TEXTS,
            "`auto`, `none`, a list of columns, or nilearn's `simple`, `scrubbing`, `compcor` or `ica_aroma`",
        ),
        "scale": (
            choice("zscore", "percent", "none", "auto"),
            "`zscore` (`band`, unless its source has another), `percent` (`axcpt`), `none` (the BAnD paper), or "
            "`auto` (`outcome`): percent if the runs kept their mean",
        ),
    },
    "Evaluation": {
        "group": (
            optional(TEXT),
            "The column that splits keep whole; else `family_id`, the subject, or one subject's runs",
        ),
        "folds": (optional(number(2, whole=True)), "Of cross-validation; else one split of 70/10/20"),
        "repeats": (COUNT, "Repetitions with new splits"),
        "permutations": (
            WHOLE,
            "Of a linear model, the regions and the searchlight; in evaluation, of the trained model",
        ),
        "seed": (WHOLE, "Of the splits, the weights and the permutations"),
        "same_subjects": (or_auto(FLAG), "Whether equal ids are the people who trained the model in `model_dir`"),
        "atlas": (PATH, "A label image or `.dlabel.nii` that names the peaks of maps"),
        "atlas_labels": (PATH, "Its table of `index` and `name`; else the `.tsv` beside it"),
    },
    "Training": {
        "paths": (
            NAME,
            "`both`, or only the `linear` ones; `band`'s `voxel`, `connectivity` or `attention`; `axcpt`'s `ensemble`",
        ),
        "abandon": (
            FLAG,
            "End a network's training once it clearly cannot earn a share; `band` does with `folds`, unless it "
            "transfers",
        ),
        "epochs": (COUNT, "At most this many"),
        "patience": (
            optional(COUNT),
            "Stop after so many epochs without a lower validation loss. `band`: 8, but with `abandon` fewer past "
            "800 events, down to 3",
        ),
        "batch_size": (COUNT, "Samples in a step, over all processes"),
        "micro_batch": (optional(COUNT), "The most samples held at once; else all of a step"),
        "learning_rate": (POSITIVE, "At the start of the schedule"),
        "max_voxels": (optional(COUNT), "The default networks average frames down to this many"),
        "dense": (or_auto(FLAG), "Whether transforms get volumes; false keeps voxels packed for your own classes"),
    },
    "Hardware": {
        "device": (optional(NAME), "`cpu`, `cuda` or `cuda:N`; else the GPU if there is one"),
        "precision": (
            choice("auto", "float32", "bfloat16"),
            "`auto` trains in `bfloat16` where that is native and safe",
        ),
        "compile": (FLAG, "`torch.compile` the network"),
        "jobs": (
            optional(COUNT),
            "Fits side by side on a CPU, with one thread each; else one for each core. 1 gives each fit all cores",
        ),
        "workers": (optional(WHOLE), "Processes that load batches; else none on a CPU, and up to 6 on a GPU"),
        "distributed": (FLAG, "Allow several processes, as `multi_gpu_train.json` does"),
        "spread_fits": (
            or_auto(FLAG),
            "Give each process whole fits; `auto` does if there are more fits than processes",
        ),
        "array_index": (WHOLE, "This task of a job array, from 0"),
        "array_size": (COUNT, "The number of tasks that share the fits"),
    },
    "band and band_transfer": {
        "window": (optional(POSITIVE), "Seconds; else from the events' durations"),
        "merge_gap": (optional(WEIGHT), "Seconds between stimuli of one block; `none` joins nothing"),
        "within_subject": (FLAG, "Decode each subject separately"),
        "test_conditions": (
            optional(MAPPING),
            "Cross-decoding: `{class: [values]}` to test on, while `conditions` train",
        ),
        "regions": (
            optional(TEXTS),
            "A label image, `.dlabel.nii`, several masks, or a table of `parcel` and `region`: decode in each",
        ),
        "searchlight": (optional(POSITIVE), "A radius in millimetres"),
        "save_estimates": (FLAG, "Write each event's GLM estimate, with a list to give back as `data_list`"),
        "smoothing": (optional(several(WEIGHT)), "Widths in millimetres for the voxel path to choose from"),
        "mode": (choice("finetune", "frozen", "scratch"), "Transfer: `finetune`, `frozen` or `scratch`"),
        "sliding": (or_auto(FLAG), "Inference: a window from every frame; `auto` does if there are no events"),
        "least_steps": (COUNT, "An epoch of a small cohort repeats it up to this many steps"),
        "frame_loss": (FLAG, "Also train each frame's embedding to tell the class"),
        "explain": (WHOLE, "Events explained for each class; 0 for no explanations"),
        "map_frame": (optional(COUNT), "The frame drawn, from 1; else the strongest"),
        "paper_width": (number(2, whole=True), "Channels of the first stage of the paper's networks"),
        "window_frames": (COUNT, "With `paper.json`: k, the frames of a window"),
        "stride": (COUNT, "With `paper.json`: the step between those frames"),
    },
    "axcpt and outcome": {
        "target": (optional(TEXT), "The column of `participants.tsv` with the outcome"),
        "target_kind": (
            choice("auto", "classes", "number"),
            "`classes` or `number`, where a few whole numbers could be either",
        ),
        "classes": (
            optional(TEXTS_OR_MAPPING),
            "The outcome's values to use, or `{class: [values]}` to merge; else all",
        ),
        "positive": (optional(TEXT, words=()), "Its positive value"),
        "covariates": (optional(TEXTS), "Columns to compare the scans with"),
        "adjust": (optional(TEXTS), "Columns whose linear effect, fitted in training, is removed from the features"),
        "connectivity": (FLAG, "Also predict from connectivity; true in `outcome`"),
        "trial_types": (
            optional(TEXTS),
            "The types to use, the most frequent first; else AX, AY, BX and BY in `axcpt`, and all in `outcome`. "
            "`[]` is none",
        ),
        "cue_and_probe": (optional(TEXTS), "The two values that mark a trial's rows"),
        "cue_offsets": (several(number()), "Seconds after the cue of a trial's first frames"),
        "probe_offsets": (several(number()), "Seconds after the probe of the others"),
        "probe_delay": (WEIGHT, "Seconds from cue to probe, where no probe is recorded"),
        "motion_threshold": (optional(POSITIVE), "Framewise displacement in millimetres that drops a trial"),
        "pipeline_permutations": (WHOLE, "Of everything, networks included"),
        "site": (optional(TEXT), "The column with the scanner, if it is not called `site`"),
        "leave_site_out": (FLAG, "Test each site in turn"),
        "site_adversarial": (WEIGHT, "Weight of a gradient-reversal loss against the site"),
        "site_mmd": (WEIGHT, "Weight of the maximum mean discrepancy between sites"),
        "beta": (or_auto(POSITIVE), "The sigmoid's; `auto` gives the greatest entropy on training trials"),
        "widths": (several(COUNT), "Channels of the trial network's blocks"),
        "hidden": (several(COUNT), "Sizes of its two linear layers"),
        "embedding": (choice("first", "last"), "Which of those embeds: `first` or `last`"),
        "reconstruction_weight": (WEIGHT, "Of the reconstruction error, beside the cross-entropy"),
        "trials_per_subject": (optional(COUNT), "Trials drawn from each subject in an epoch"),
        "ensemble_epochs": (COUNT, "At most this many for the ensemble"),
        "transfer_schemes": (
            several(choice(*SCHEMES)),
            f"Of {', '.join(SCHEMES)}. The first is used; the rest fill Table 3",
        ),
        "paper_tables": (FLAG, "Tables 3 to 5 and Figure 4"),
    },
}
SETTINGS = {name: kind for topic in TOPICS.values() for name, (kind, _) in topic.items()}
MEANINGS = {name: meaning for topic in TOPICS.values() for name, (_, meaning) in topic.items()}
LITERAL = {name for name, kind in SETTINGS.items() if kind.literal}


@dataclass(frozen=True)
class Verbatim:
    """A value that MONAI's parser does not look into."""

    value: Any


def checked(name: str, value: Any, kind: Kind | None = None) -> Any:
    value, kind = value.value if isinstance(value, Verbatim) else value, kind or SETTINGS[name]
    try:
        return kind.check(value)
    except ValueError:
        raise InputError(f"`{name}` is {value!r}, but must be {kind.expected}.") from None


def shown(default: Any) -> str:
    """A config's default for people. One that follows from other settings is told by the meaning."""
    if default is None or str(default).startswith("$"):
        return ""
    return (
        ", ".join(map(str, default))
        if isinstance(default, list)
        else str(default).replace("True", "true").replace("False", "false")
    )


def refuse_unknown(name: str, known: Collection[str], where: str = "") -> None:
    settings = [key for key in known if key in SETTINGS]
    close = get_close_matches(name, settings, n=1) or get_close_matches(name, list(known), n=1)
    hint = f"Did you mean `{close[0]}`?" if close else f"The settings are: {', '.join(settings)}."
    raise InputError(f"{where}this config has no setting `{name}`. {hint}")

"""The functional files of a BIDS folder, and the inheritance principle.

pybids is not used: it stops at the first bad sidecar, each of its look-ups is a database query, and it knows neither
entities out of order nor the names of early fMRIPrep. The tests compare the two.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from monai_fmri.cohorts import xcpd
from monai_fmri.errors import InputError
from monai_fmri.files import Json, read_json

VOLUMES = (".nii", ".nii.gz", ".hdr")
FORMS = dict.fromkeys(VOLUMES, "volume") | {
    ".dtseries.nii": "cifti",
    ".func.gii": "gifti",
    ".ptseries.nii": "parcels",
    ".tsv": "parcels",
}
# These split one acquisition into several files, or name what was made of it. The others say which run it is.
VERSION_ENTITIES = (
    "space",
    "cohort",
    "res",
    "den",
    "hemi",
    "desc",
    "label",
    "echo",
    "part",
    "rec",
    "seg",
    "atlas",
    "stat",
)
INDEX_ENTITIES = ("run", "echo", "res", "cohort")
SHORT_NAMES = {
    "subject": "sub",
    "session": "ses",
    "acquisition": "acq",
    "direction": "dir",
    "reconstruction": "rec",
    "ceagent": "ce",
    "variant": "desc",
}
# fMRIPrep up to 1.1 wrote `_bold` in the middle and these at the end: the suffix and `desc` that they became.
EARLY_ENDINGS = {
    "preproc": ("bold", "preproc"),
    "brainmask": ("mask", "brain"),
    "confounds": ("timeseries", "confounds"),
}


def entity(key: str, value: str) -> tuple[str, str]:
    key = SHORT_NAMES.get(key, key)
    return key, str(int(value)) if key in INDEX_ENTITIES and value.isdecimal() else value


def _name_parts(path: Path) -> tuple[list[str], str]:
    """And the extension, which starts in the last part: a label such as `1.5mm` may hold a dot."""
    *parts, last = path.name.split("_")
    suffix, dot, extension = last.partition(".")
    return [*parts, suffix], dot + extension


@dataclass(frozen=True)
class BidsFile:
    path: Path
    folder: tuple[str, ...]
    entities: dict[str, str]
    suffix: str
    extension: str

    @classmethod
    def of(cls, path: Path, folder: tuple[str, ...]) -> "BidsFile":
        parts, extension = _name_parts(path)
        entities = dict(entity(*part.split("-", 1)) for part in parts if "-" in part)
        suffix = parts[-1]
        if suffix in EARLY_ENDINGS:
            suffix, entities["desc"] = EARLY_ENDINGS[suffix][0], entities.get("desc", EARLY_ENDINGS[suffix][1])
        return cls(path, folder, entities, suffix, extension)

    @property
    def recording(self) -> tuple[tuple[str, str], ...]:
        """Equal for all versions of one run."""
        return tuple(sorted(pair for pair in self.entities.items() if pair[0] not in VERSION_ENTITIES))

    @property
    def run_name(self) -> str:
        parts = [part for part in _name_parts(self.path)[0] if "-" in part]
        return "_".join(part for part in parts if entity(*part.split("-", 1))[0] not in VERSION_ENTITIES)

    @property
    def form(self) -> str | None:
        """Of a run's image; None for any other file."""
        is_parcellated = self.suffix == "timeseries" and not self.entities.keys().isdisjoint(("seg", "atlas"))
        is_run = (
            is_parcellated or self.extension == ".ptseries.nii" or (self.suffix == "bold" and self.extension != ".tsv")
        )
        return FORMS.get(self.extension) if is_run and "sub" in self.entities else None

    @property
    def is_derived(self) -> bool:
        return self.form != "volume" or "desc" in self.entities or "space" in self.entities

    @property
    def space(self) -> str | None:
        """With its cohort, as fMRIPrep's `--output-spaces` writes it."""
        space, cohort = self.entities.get("space"), self.entities.get("cohort")
        return f"{space}:cohort-{cohort}" if space and cohort else space


def subject_folders(root: Path) -> Iterator[Path]:
    return (path for path in root.glob("sub-*") if path.is_dir())


class BidsIndex:
    def __init__(self, root: Path) -> None:
        self.root, self._sidecar = root, cache(read_json)
        self.files: list[BidsFile] = []
        self._by_folder: dict[tuple[tuple[str, ...], str | None], list[BidsFile]] = defaultdict(list)
        folders = [root]
        for subject in sorted(subject_folders(root)):
            for level in (subject, *sorted(subject.glob("ses-*"))):
                folders += [folder for folder in (level, level / "func") if folder.is_dir()]
        for folder in folders:
            for path in sorted(folder.iterdir()):
                if not path.name.startswith((".", "~$")) and path.name.endswith((*FORMS, ".json")):
                    self.files.append(file := BidsFile.of(path, folder.relative_to(root).parts))
                    self._by_folder[file.folder, file.entities.get("run")].append(file)

    def images(self) -> list[BidsFile]:
        """A pair of hemispheres is one image, named by the left."""
        paths = {file.path for file in self.files}
        return [
            file
            for file in self.files
            if file.form
            and not (
                file.entities.get("hemi") == "R"
                and file.path.with_name(file.path.name.replace("hemi-R", "hemi-L")) in paths
            )
        ]

    def applying_to(self, image: BidsFile, suffixes: tuple[str, ...], extensions: tuple[str, ...]) -> list[BidsFile]:
        """Files at or above the image's folder that name its run, whatever its version; the best fitting last."""
        found = [
            file
            for depth in range(len(image.folder) + 1)
            for run in dict.fromkeys((None, image.entities.get("run")))
            for file in self._by_folder.get((image.folder[:depth], run), [])
            if file.suffix in suffixes and file.extension in extensions and set(file.recording) <= set(image.recording)
        ]
        return sorted(found, key=lambda file: _fit(file, image))

    def metadata(self, image: BidsFile) -> Json:
        sidecars = self.applying_to(image, ("bold", image.suffix), (".json",))
        merged: Json = {}
        for file in (file for file in sidecars if file.entities.items() <= image.entities.items()):
            merged |= self._sidecar(file.path)
        # All echoes and parts of a run share its repetition time, and combining them leaves no sidecar of its own.
        for file in reversed(sidecars):
            if not {"RepetitionTime", "VolumeTiming"} & set(merged):
                merged = self._sidecar(file.path) | merged
        return merged

    def events(self, image: BidsFile) -> Path | None:
        found = self.applying_to(image, ("events",), (".tsv",))
        found = [file for file in found if "desc" not in file.entities] or found
        rivals = [file.path for file in found if _fit(file, image) == _fit(found[-1], image)]
        if len(rivals) > 1 and len({path.read_bytes() if path.exists() else path for path in rivals}) > 1:
            raise InputError(f"{rivals[-1]} and {rivals[0]} both fit {image.path.name}. Keep one.")
        return found[-1].path if found else None

    def confounds(self, image: BidsFile) -> Path | None:
        found = self.applying_to(image, ("timeseries", "regressors"), (".tsv",))
        motion = xcpd.beside(image.path, "motion.tsv", "desc-filtered_motion.tsv")
        return motion or next((file.path for file in reversed(found) if "confounds" in file.path.name), None)

    def brain_mask(self, image: BidsFile) -> Path | None:
        for file in reversed(self.applying_to(image, ("mask",), VOLUMES) if image.form == "volume" else []):
            if "brain" in (file.entities.get("desc"), file.entities.get("label")) and file.space == image.space:
                return file.path
        return None


def _fit(file: BidsFile, image: BidsFile) -> tuple[int, int, int, int]:
    """The nearer folder, then the more specific name, then the fewer versions that are not the image's."""
    others = len(file.entities.items() - image.entities.items())
    return len(file.folder), len(file.recording), -others, len(file.entities)

"""The functional files of a BIDS folder, and the inheritance principle.

pybids reads the names. A `BIDSLayout` is not used: it stops at the first bad sidecar, and each of its look-ups is a
database query, whereas these read only the folders above a file.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from bids.layout import Config, parse_file_entities

from monai_fmri.errors import InputError
from monai_fmri.files import read_json

IMAGE_EXTENSIONS = (".nii", ".nii.gz", ".hdr")
SHORT_NAMES = {"acquisition": "acq", "direction": "dir", "reconstruction": "rec", "ceagent": "ce"}


@dataclass(frozen=True)
class BidsFile:
    path: Path
    folder: tuple[str, ...]
    entities: dict[str, str]
    suffix: str
    extension: str


@cache
def _vocabulary() -> list[Any]:
    return [entity for name in ("bids", "derivatives") for entity in Config.load(name).entities.values()]


def subject_folders(root: Path) -> Iterator[Path]:
    return (path for path in root.glob("sub-*") if path.is_dir())


class BidsIndex:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: list[BidsFile] = []
        self._by_folder: dict[tuple[str, ...], list[BidsFile]] = defaultdict(list)
        self._sidecar = cache(read_json)
        folders = [root]
        for subject in sorted(subject_folders(root)):
            for level in (subject, *sorted(subject.glob("ses-*"))):
                folders += [folder for folder in (level, level / "func") if folder.is_dir()]
        for folder in folders:
            for path in sorted(folder.iterdir()):
                if not path.name.startswith((".", "~$")) and path.name.endswith((*IMAGE_EXTENSIONS, ".tsv", ".json")):
                    self._add(path, folder.relative_to(root).parts)

    def _add(self, path: Path, folder: tuple[str, ...]) -> None:
        parsed = parse_file_entities(f"/{path.name}", entities=_vocabulary())
        suffix, extension = parsed.pop("suffix", ""), parsed.pop("extension", "")
        entities = {SHORT_NAMES.get(key, key): str(int(text) if key == "run" else text) for key, text in parsed.items()}
        file = BidsFile(path, folder, entities, suffix, extension)
        self.files.append(file)
        self._by_folder[folder].append(file)

    def images(self) -> list[BidsFile]:
        return [
            file
            for file in self.files
            if file.suffix == "bold" and file.extension in IMAGE_EXTENSIONS and "subject" in file.entities
        ]

    def applying_to(self, image: BidsFile, suffixes: tuple[str, ...], extensions: tuple[str, ...]) -> list[BidsFile]:
        """Files at or above the image's folder whose entities it shares, the most specific last."""
        return [
            file
            for depth in range(len(image.folder) + 1)
            for file in sorted(self._by_folder.get(image.folder[:depth], []), key=lambda file: len(file.entities))
            if file.suffix in suffixes
            and file.extension in extensions
            and all(
                image.entities.get(key) == value
                for key, value in file.entities.items()
                if file.suffix == "bold" or key not in ("desc", "label")
            )
        ]

    def metadata(self, image: BidsFile) -> dict[str, Any]:
        sidecars = self.applying_to(image, ("bold",), (".json",))
        return {key: value for file in sidecars for key, value in self._sidecar(file.path).items()}

    def events(self, image: BidsFile) -> Path | None:
        found = self.applying_to(image, ("events",), (".tsv",))
        found = [file for file in found if "desc" not in file.entities] or found
        if len(found) > 1 and (found[-1].folder, len(found[-1].entities)) == (
            found[-2].folder,
            len(found[-2].entities),
        ):
            raise InputError(f"{found[-1].path} and {found[-2].path} both fit {image.path.name}. Keep one.")
        return found[-1].path if found else None

    def confounds(self, image: BidsFile) -> Path | None:
        found = self.applying_to(image, ("timeseries", "regressors", "confounds"), (".tsv",))
        return next((file.path for file in reversed(found) if "confounds" in file.path.name), None)

    def brain_mask(self, image: BidsFile) -> Path | None:
        for file in reversed(self.applying_to(image, ("mask",), IMAGE_EXTENSIONS)):
            is_brain = "brain" in (file.entities.get("desc"), file.entities.get("label"))
            if is_brain and file.entities.get("space") == image.entities.get("space"):
                return file.path
        return None

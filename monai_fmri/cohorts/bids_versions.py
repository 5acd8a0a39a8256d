"""Choose one image for each run among its spaces, resolutions, echoes and the like."""

from collections import Counter

from monai_fmri.cohorts.bids_index import VERSION_ENTITIES, BidsFile
from monai_fmri.cohorts.selection import RAW, Selection
from monai_fmri.cohorts.spaces import is_template
from monai_fmri.cohorts.xcpd import is_denoised
from monai_fmri.errors import InputError, as_typed
from monai_fmri.images.geometry import AS_WORDS

DEFAULT_SPACE = "MNI152NLin2009cAsym"
AROMA = "smoothAROMAnonaggr"
KINDS = {"volume": "volume", "cifti": "surface", "gifti": "surface", "parcels": "parcels"}
WAYS_TO_CHOOSE = {
    "volume": "volumes (choose them with `space`, or by their desc with `select`)",
    "cifti": "CIFTI surfaces (choose them with `space` fsLR, or by their desc with `select`)",
    "gifti": "GIFTI surfaces (choose them with `space`)",
    "parcels": "parcels (choose them by their seg or atlas with `select`)",
}


class Versions:
    """What is chosen for the whole cohort: the form, the processing and the space. The rest is settled run by run."""

    def __init__(self, runs: list[list[BidsFile]], selection: Selection) -> None:
        images = [image for run in runs for image in run]
        self.wanted = selection.wanted_entities
        for key, value in self.wanted.items():
            choices = sorted({image.entities[key] for image in images if key in image.entities})
            if value not in (*choices, "") and (key != "space" or value not in {image.space for image in images}):
                raise InputError(f"no image has {key}-{value}. Found: {', '.join(choices) or f'no {key} entity'}.")
        self.forms = _forms([image for image in images if _fits(image, self.wanted)] or images, selection)
        descriptions = {image.entities.get("desc") for image in images if image.form == self.forms[0]}
        if selection.confounds == "ica_aroma" and AROMA not in descriptions:
            raise InputError(
                f"no image has desc-{AROMA}, which `--confounds ica_aroma` needs. Choose other `confounds`."
            )
        default = AROMA if selection.confounds == "ica_aroma" else "preproc"
        if default in descriptions and selection.entities.get("desc") != RAW:
            self.wanted.setdefault("desc", default)
        self.is_raw = selection.entities.get("desc") == RAW
        spaces = [{image.space for image in self._allowed(run)} for run in runs]
        self.has_choice = any(len(own) > 1 for own in spaces)
        self.space = _one_space([own for own in spaces if own], selection)

    def _allowed(self, run: list[BidsFile]) -> list[BidsFile]:
        images = [one for one in run if one.form == self.forms[0] and not (self.is_raw and "desc" in one.entities)]
        for key, value in self.wanted.items():
            # A run that was not split by echo or part has nothing to choose from.
            if key in ("space", "desc") or key not in VERSION_ENTITIES or any(key in one.entities for one in images):
                images = [
                    one for one in images if value in (one.entities.get(key, ""), one.space if key == "space" else None)
                ]
        return images

    def choose(self, run: list[BidsFile]) -> BidsFile | str:
        """The run's image, or why it has none."""
        if not any(image.form == self.forms[0] for image in run):
            return f"only as {AS_WORDS[KINDS[str(run[0].form)]]}"
        if not (images := self._allowed(run)):
            is_chosen = any(key not in VERSION_ENTITIES for key in self.wanted)
            return "not among the chosen entities" if is_chosen else "not there in the chosen version"
        if not (images := [image for image in images if image.space == self.space]):
            return f"not there in space-{self.space}"
        if "part" not in self.wanted and not (
            images := [one for one in images if one.entities.get("part", "mag") == "mag"]
        ):
            return "has no magnitude image"
        for key, value in (("part", "mag"), ("echo", None), ("res", "2"), ("stat", "mean"), ("den", "91k")):
            images = [image for image in images if image.entities.get(key) == value] or images
        if len({str(sorted(image.entities.items())) for image in images}) == 1 and self.forms[0] == "parcels":
            return max(images, key=lambda image: image.extension == ".tsv")  # XCP-D writes the same values twice.
        if len(images) > 1:
            raise InputError(_several(images, self.wanted))
        return images[0]


def _fits(image: BidsFile, wanted: dict[str, str]) -> bool:
    """By the entities that tell volumes, surfaces and parcels apart."""
    keys = wanted.keys() & {"space", "desc", "den", "seg", "atlas"}
    return all(wanted[key] in (image.entities.get(key, ""), image.space) for key in keys)


def _forms(images: list[BidsFile], selection: Selection) -> list[str]:
    """Those that there are, the one to use first: a model's; else volumes, but parcels in an XCP-D folder."""
    has_volumes = any(image.form == "volume" and not is_denoised(image.path) for image in images)
    order = ["volume", "parcels", "cifti", "gifti"] if has_volumes else ["parcels", "cifti", "gifti", "volume"]
    in_its_space = {image.form for image in images if image.space and image.space == selection.preferred_space}
    present = [form for form in order if any(image.form == form for image in images)]
    return sorted(present, key=lambda form: (KINDS[form] != selection.preferred_kind, form not in in_its_space))


def _one_space(spaces: list[set[str | None]], selection: Selection) -> str | None:
    """The template that most runs have. Runs are never pooled across two."""
    counts = Counter(space for own in spaces for space in own)
    for preferred in (selection.preferred_space, "T1w" if selection.within_subject else None):
        if preferred and preferred in counts:
            return preferred
    candidates = [space for space in counts if is_template(space)] or [space for space in counts if space] or [None]
    best = [space for space in candidates if counts[space] == max(counts[other] for other in candidates)]
    if DEFAULT_SPACE in best and counts[DEFAULT_SPACE] > len(spaces) / 2:
        return DEFAULT_SPACE
    if len(candidates) == 1 or (len(best) == 1 and counts[best[0]] > len(spaces) / 2):
        return best[0]
    listed = ", ".join(f"space-{space}" for space in sorted(map(str, candidates)))
    raise InputError(f"runs come in different spaces ({listed}). Choose one, as in --space {min(map(str, best))}")


def _several(images: list[BidsFile], wanted: dict[str, str]) -> str:
    for key in VERSION_ENTITIES:
        if len(values := {image.entities.get(key) for image in images}) > 1:
            choices = sorted(filter(None, values))
            return (
                f"{images[0].path}: one of several versions of a run ({', '.join(f'{key}-{one}' for one in choices)}). "
                f"Choose one{', or None for the image without' * (None in values)}, as in "
                f"{as_typed('select', wanted | {key: choices[0]})}"
            )
    return f"{images[0].path} and {images[1].path} are the same run. Keep one."

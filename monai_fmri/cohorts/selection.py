"""Which runs of a folder to use."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from monai_fmri.cohorts.bids_index import entity
from monai_fmri.cohorts.participants import subject_id
from monai_fmri.errors import InputError

EXCLUDED = "left out by `exclude`"
# The `desc` that asks for the raw scans of a folder that also has derivatives.
RAW = "raw"


def _comparable(label: str | None) -> str:
    """The command line turns session `01` into a number, so leading zeros are ignored."""
    text = (label or "").removeprefix("ses-").removeprefix("task-")
    return str(int(text)) if text.isdecimal() else text


def _parts(name: str) -> set[str]:
    """`run-01` and `run-1` are one."""
    return {f"run-{_comparable(part[4:])}" if part.startswith("run-") else part for part in name.split("_")}


def _excludes(pattern: str, subject: str, name: str, images: Sequence[Path]) -> bool:
    """A subject; a run's name, or some of its parts, as in `sub-03_run-2`; or an image's path. `*` is any text."""
    if subject_id(pattern) == subject or pattern == name or ("-" in pattern and _parts(pattern) <= _parts(name)):
        return True
    paths = [image.absolute().as_posix() for image in images]
    if "*" in pattern:
        return any(fnmatchcase(text, pattern) for text in (subject, f"sub-{subject}", name, *map(str, images)))
    return "." in pattern and any(path.endswith(f"/{pattern.lstrip('./')}") for path in paths)


@dataclass(frozen=True)
class Selection:
    tasks: list[str] = field(default_factory=list)
    sessions: list[str] = field(default_factory=list)
    entities: dict[str, str] = field(default_factory=dict)
    raw_dir: Path | None = None
    benchmark: str | None = None
    phase_encodings: list[str] = field(default_factory=list)
    within_subject: bool = False
    preferred_space: str | None = None
    preferred_kind: str | None = None
    needs_events: bool = True
    label_column: str = "trial_type"
    # Whether a list's rows are ready-made maps; None leaves that to its columns.
    maps: bool | None = None
    confounds: object = "auto"
    exclude: list[str] = field(default_factory=list)
    _matched: set[str] = field(default_factory=set)

    @property
    def wanted_entities(self) -> dict[str, str]:
        """What images' names must hold; an empty value asks for those without that entity."""
        pairs = [entity(key, "" if value == "None" else value) for key, value in self.entities.items()]
        return dict(pair for pair in pairs if pair != ("desc", RAW))

    def reason_against(
        self, subject: str, name: str, task: str | None, session: str | None, images: Sequence[Path] = ()
    ) -> str | None:
        """Why the settings leave this run out, if they do."""
        if matching := {pattern for pattern in self.exclude if _excludes(pattern, subject, name, images)}:
            self._matched.update(matching)
            return EXCLUDED
        for plural, wanted, own in (("tasks", self.tasks, task), ("sessions", self.sessions, session)):
            if wanted and _comparable(own) not in map(_comparable, wanted):
                return f"not among the chosen {plural}"
        return None

    def check_present(self, tasks: Iterable[str | None], sessions: Iterable[str | None]) -> None:
        for setting, wanted, present in (("task", self.tasks, set(tasks)), ("session", self.sessions, set(sessions))):
            for label in wanted:
                if _comparable(label) not in map(_comparable, present):
                    found = ", ".join(sorted(filter(None, present))) or "none"
                    raise InputError(f"no run has {setting} {label!r}. Found: {found}.")

    def check_exclusions(self, subjects: Collection[str], example: str) -> None:
        """A misspelt exclusion would leave in what the user believes is out."""
        for pattern in self.exclude:
            if pattern not in self._matched and subject_id(pattern) not in subjects:
                raise InputError(
                    f"`exclude` has {pattern!r}, which is no subject or run here. Write ids with their leading zeros, "
                    f"as in sub-{min(subjects, default='01')}, and runs as in {example}."
                )

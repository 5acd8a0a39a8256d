"""Which files of an output folder this package wrote, so that it replaces and removes only those."""

import json
import os
from pathlib import Path

from monai_fmri.errors import InputError
from monai_fmri.files import naming, read_text

RECORD = ".written"


def written_in(folder: Path) -> list[str]:
    """Names relative to `folder`. A line that a full disk cut short names nothing."""
    lines = read_text(folder / RECORD).splitlines() if (folder / RECORD).exists() else []
    names = (json.loads(line) for line in dict.fromkeys(lines) if len(line) > 1 and line.endswith('"'))
    return [name for name in names if not Path(name).is_absolute() and ".." not in Path(name).parts]


def record(folder: Path, *names: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with naming(folder / RECORD), (folder / RECORD).open("a") as stream:
        stream.writelines(f"\n{json.dumps(name)}" for name in names)


def claim_file(folder: Path, name: str) -> Path:
    """The path of a file about to be written. It is recorded first, so that a killed job leaves nothing unlisted."""
    if not os.path.lexists(folder / name):
        record(folder, name)
    elif name not in written_in(folder):
        raise InputError(
            f"{folder / name}: not written by monai_fmri, and in the way. Move it and run the same command again, "
            "or choose another `output_dir`."
        )
    return folder / name

"""Find a bundle's configs by their names."""

from collections.abc import Sequence
from pathlib import Path

from monai_fmri.errors import InputError
from monai_fmri.files import resource


def config_files(bundle: str | Path, names: Sequence[str]) -> list[Path]:
    """`bundle` is a shipped one, a folder of configs or an exported entry. A name with `.json` is your own file."""
    shipped = resource("bundles") / bundle
    folder = shipped if isinstance(bundle, str) and shipped.is_dir() else Path(bundle)
    folder = folder / "configs" if (folder / "configs").is_dir() else folder
    if not folder.is_dir():
        choices = ", ".join(sorted(path.parent.name for path in resource("bundles").glob("*/train.json")))
        raise InputError(f"no bundle {bundle}. Choose from {choices}, or give a folder of configs.")
    files = [Path(name) if name.endswith(".json") else folder / f"{name}.json" for name in names]
    if missing := [file for file in files if not file.is_file()]:
        raise InputError(f"{missing[0]}: no such config.")
    return files

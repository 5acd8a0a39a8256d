"""Files that appear whole or not at all, and the package's own resources."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from monai_fmri.errors import InputError

MAX_TEXT_BYTES = 128 * 2**20
UNFINISHED = ".unfinished"
# What a JSON file holds: the one place below `experiments` where values have no declared type.
JsonValue = Any
Json = dict[str, JsonValue]


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """A failed write, as to a full disk, names no file by itself."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, then rename, so that a reader or a restarted job never sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{UNFINISHED}")
    try:
        with naming(path):
            with temporary.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic_writer(path) as stream:
        stream.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: JsonValue) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: already there, and not empty. Give a new folder.")


def check_present(path: Path) -> None:
    """Name the usual reasons why a listed file has no content."""
    if path.is_symlink() and not path.exists():
        raise InputError(f"{path}: a link to content that is not here. In a DataLad folder, run `datalad get`.")
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path}: no permission to read it.")
    if path.stat().st_size < 1024 and path.read_bytes().startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: a Git LFS pointer, not the data. Run `git lfs pull`.")


def read_text(path: Path) -> str:
    check_present(path)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_TEXT_BYTES // 2**20} MB for tables and JSON files.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}). Save it again as UTF-8.") from error


def read_json(path: Path) -> Json:
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: not valid JSON ({error.msg}, line {error.lineno}).") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected a JSON object, {{...}}.")
    return content


def check_format(path: Path, content: Json, newest: int) -> None:
    version = content.get("format_version", 1)
    if not isinstance(version, int) or version > newest:
        raise InputError(f"{path}: format version {version} is newer than this release reads. Upgrade monai_fmri.")


def resource(name: str) -> Path:
    """`bundles` or `data_lists`: inside an installed package, beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


def located(given: str | Path, root: Path) -> Path:
    """A path from a setting: relative to the working directory, or else to the data folder."""
    path = Path(given).expanduser()
    return root / path if not path.exists() and (root / path).exists() else path

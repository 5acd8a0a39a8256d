"""What a user's mistake raises, and the boundary that turns it into a short message."""

import errno
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager

MOST_LISTED = 20


class InputError(ValueError):
    """A fault in the user's data or settings. The message names the file, the cause and the remedy."""


class Problems:
    """Gathers faults, so that one message lists them all."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def add(self, message: str) -> None:
        self.messages.append(message)

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(str(error))

    def raise_if_any(self, most: int | None = MOST_LISTED) -> None:
        messages = list(dict.fromkeys(self.messages))
        if len(messages) == 1:
            raise InputError(messages[0])
        if messages:
            lines = [f"{len(messages)} problems:", *(f"- {message}" for message in messages[:most])]
            if most and len(messages) > most:
                lines.append(f"... and {len(messages) - most} more; `monai-fmri datalist` lists them all.")
            raise InputError("\n".join(lines))


def user_message(error: BaseException | None) -> str | None:
    """The message for a fault the user can mend, however deeply MONAI wrapped it; None for a bug."""
    while error is not None:
        if isinstance(error, InputError):
            return str(error)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return (
                f"{error.filename or 'cannot write'}: the disk is full ({error.strerror}). Files written earlier are "
                "intact; free some space and run the same command again."
            )
        if isinstance(error, OSError) and error.filename:
            return f"{error.filename}: {error.strerror}."
        error = error.__cause__
    return None


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A batch job's locale may not print every class name.
    try:
        yield
    except Exception as error:
        message = user_message(error)
        if message is None:
            raise
        raise SystemExit(f"error: {message}") from error


@contextmanager
def as_input_error() -> Iterator[None]:
    """The boundary for Python callers: a user's mistake comes out as `InputError`, however it was wrapped."""
    try:
        yield
    except SystemExit as exit:
        if isinstance(exit.code, str):
            raise InputError(exit.code.removeprefix("error: ")) from None
        raise
    except RuntimeError as error:
        if (message := user_message(error)) is None:
            raise
        raise InputError(message) from None

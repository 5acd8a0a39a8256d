"""What a user's mistake raises, and the boundary that turns it into a short message."""

import errno
import io
import os
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

MOST_LISTED = 20


class InputError(ValueError):
    """A fault in the user's data or settings. The message names the file, the cause and the remedy."""


class Problems:
    """Gathers faults, so that one message lists them all, with the way to go on without the runs that have them."""

    def __init__(self, excluded: Sequence[str] = ()) -> None:
        self.messages: list[str] = []
        self.excluded, self.runs = list(excluded), list[str]()

    def add(self, message: str, run: str | None = None) -> None:
        self.messages.append(message)
        if run is not None:
            self.runs.append(run)

    @contextmanager
    def collect(self, run: str | None = None) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(str(error), run)

    def raise_if_any(self, most: int | None = MOST_LISTED, n_runs: int | None = None) -> None:
        """Leaving runs out is offered unless that would leave none of the `n_runs`."""
        messages, runs = list(dict.fromkeys(self.messages)), sorted(set(self.runs))
        if not messages:
            return
        lines = list(messages)
        if len(messages) > 1:
            lines = [f"{len(messages)} problems:", *(f"- {message}" for message in messages[:most])]
        if most and len(messages) > most:
            lines.append(f"... and {len(messages) - most} more; `monai-fmri datalist` lists them all.")
        if runs and len(runs) != n_runs and len(runs) <= (most or len(runs)):
            which = "that run" if len(runs) == 1 else "those runs"
            lines.append(f"To go on without {which}, set `exclude`: {as_typed('exclude', self.excluded + runs)}")
        raise InputError(("\n" if len(messages) > 1 else " ").join(lines))


def as_typed(setting: str, value: list[str] | dict[str, str]) -> str:
    """A setting as a shell and the command line's own parser must be given it."""
    text = repr(value)
    return f"--{setting} " + (shlex.quote(text) if set(text) & set('"$`!\\') else f'"{text}"')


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
    except KeyboardInterrupt as interrupt:
        print("Interrupted. Whatever was finished is kept.", file=sys.stderr)
        raise SystemExit(128 + signal.SIGINT) from interrupt
    except BrokenPipeError:  # As when `head` has read enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(1) from None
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
        if isinstance(exit.__cause__, KeyboardInterrupt):
            raise exit.__cause__ from None
        if isinstance(exit.code, str):
            raise InputError(exit.code.removeprefix("error: ")) from None
        raise
    except RuntimeError as error:
        if (message := user_message(error)) is None:
            raise
        raise InputError(message) from None

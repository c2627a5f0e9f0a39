"""Errors that a user can act on. No text here ever holds an id, a value or a key."""

import errno
from pathlib import Path
from typing import Self


class BlindjoinError(Exception):
    """A failed job: what went wrong, and what to do about it."""

    exit_status = 1
    refused = False
    """Running again would change nothing."""
    stale = False
    """A prepared version is gone or unusable, so its publisher should prepare again."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    @property
    def reason(self) -> str:
        """What peers are told."""
        return self.message


class InputError(BlindjoinError):
    """A bad config or input file. Its text names files and columns, so it stays with its party."""

    exit_status = 2
    field: str | None = None
    """The column at fault, if there is one."""

    def about(self, field: str) -> Self:
        self.field = field
        return self

    @property
    def reason(self) -> str:
        return "its own config or input is not usable"


class RefusedError(BlindjoinError):
    """A well-formed request that policy, a limit or a privacy guard does not allow."""

    refused = True


class StaleError(BlindjoinError):
    """A party lacks its side of a prepared version."""

    stale = True


class ProtocolError(BlindjoinError):
    """A message that is malformed, or that the protocol does not allow at this point."""


class LinkError(BlindjoinError):
    """A peer cannot be reached, fell silent or went away."""


class DeadlineError(LinkError):
    """A call's time ran out. Its link stays usable."""


class AbortedError(BlindjoinError):
    """A peer ended the session, and said why."""

    def __init__(self, origin: str, reason: str, refused: bool, stale: bool) -> None:
        super().__init__(f"the {origin} {'refused' if refused else 'ended the session'}: {reason}")
        self.origin = origin
        self.refused = refused
        self.stale = stale
        self._reason = reason

    @property
    def reason(self) -> str:
        return self._reason


class DamagedError(BlindjoinError):
    """A stored file fails its checks."""

    stale = True

    def __init__(self, path: Path, hint: str = "run again: what it held will be made afresh.") -> None:
        super().__init__(f"{path} is damaged", hint)
        self.path = path

    @property
    def reason(self) -> str:
        return "a file in its store is damaged"


class MachineError(BlindjoinError):
    """The operating system refused something. Peers get the cause without the path."""

    def __init__(self, error: OSError) -> None:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        self.cause = "the disk is full" if full else error.strerror or type(error).__name__
        where = f" ({error.filename})" if error.filename else ""
        super().__init__(self.cause + where, "free some space and run again." if full else None)

    @property
    def reason(self) -> str:
        return self.cause


OWN_FAULTS = (InputError, StaleError, DamagedError, MachineError)
"""Those that come from a party's own files or machine, and from nothing that a peer sent."""


def explain(error: BaseException) -> BlindjoinError:
    """Turn any exception into one that is safe to show: a library's text may quote data."""
    if isinstance(error, BaseExceptionGroup):
        return explain(error.exceptions[0])
    if isinstance(error, BlindjoinError):
        return error
    explained: BlindjoinError
    if isinstance(error, OSError):
        explained = MachineError(error)
    elif isinstance(error, MemoryError):
        explained = BlindjoinError("out of memory")
    elif not isinstance(error, Exception):
        explained = BlindjoinError("it was stopped")
    else:
        explained = BlindjoinError(
            f"internal error ({type(error).__name__})",
            "BLINDJOIN_DEBUG=1 prints the full traceback, which may quote data.",
        )
    explained.__cause__ = error
    return explained

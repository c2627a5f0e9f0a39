"""Logs on standard error: readable on a terminal, JSON lines otherwise. Progress is a log event too."""

import contextlib
import logging
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from runtime.errors import BlindjoinError
from runtime.terminal import one_line

Log = FilteringBoundLogger
PROGRESS = "progress"
_PROGRESS_EVERY_S = 0.3
_PROGRESS_LINE_EVERY_S = 5.0


class _Terminal:
    """Prints lines above the progress bars."""

    def __init__(self) -> None:
        self._bars: Any = None
        self._tasks: dict[str, Any] = {}

    def __call__(self, _logger: object, level: str, event: EventDict) -> str:
        party, text = event.pop("party", ""), event.pop("event")
        if text == PROGRESS:
            self._draw(f"{party}: {event['task']}", event["done"], event["total"])
        else:
            lines = event.pop("lines", [])
            details = " ".join(f"{key}={value}" for key, value in event.items() if value not in (None, {}))
            head = f"{time.strftime('%H:%M:%S')} {party}: {'' if level == 'info' else level + ': '}{text}"
            print("\n    ".join(map(one_line, [f"{head}  {details}".rstrip(), *lines])), file=sys.stderr)
        raise structlog.DropEvent

    def _draw(self, label: str, done: int, total: int) -> None:
        from rich.console import Console
        from rich.progress import Progress

        if not self._tasks:
            self._bars = Progress(console=Console(stderr=True), transient=True, refresh_per_second=4)
            self._bars.start()
        if label not in self._tasks:
            self._tasks[label] = self._bars.add_task(label, total=total)
        self._bars.update(self._tasks[label], completed=done)
        if done >= total:
            self._bars.remove_task(self._tasks.pop(label))
        if not self._tasks:
            self._bars.stop()

    def clear(self) -> None:
        for label in list(self._tasks):
            self._draw(label, 1, 1)


_terminal = _Terminal()
clear_bars = _terminal.clear


def _thin_progress() -> Callable[[object, str, EventDict], EventDict]:
    last = time.monotonic()

    def thin(_logger: object, _level: str, event: EventDict) -> EventDict:
        nonlocal last
        if event["event"] == PROGRESS:
            if time.monotonic() - last < _PROGRESS_LINE_EVERY_S:
                raise structlog.DropEvent
            last = time.monotonic()
        return event

    return thin


def make_log(level: int = logging.INFO, pipe: TextIO | None = None) -> Log:
    """With `pipe`, every event goes there as JSON, for a supervising process."""
    as_json: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso", key="time"),
        structlog.processors.JSONRenderer(),
    ]
    processors = as_json if pipe else [_terminal] if sys.stderr.isatty() else [_thin_progress(), *as_json]
    log: Log = structlog.wrap_logger(
        structlog.WriteLogger(pipe or sys.stderr), processors, structlog.make_filtering_bound_logger(level)
    ).bind()
    return log


@contextlib.contextmanager
def progress(log: Log, task: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each amount done. A short task shows nothing."""
    done, shown, last = 0, False, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, shown, last
        done += amount
        if time.monotonic() - last > _PROGRESS_EVERY_S and done < total:
            shown, last = True, time.monotonic()
            log.info(PROGRESS, task=task, done=done, total=total)

    try:
        yield advance
    finally:
        if shown:
            log.info(PROGRESS, task=task, done=total, total=total)


def describe(error: BlindjoinError) -> dict[str, str]:
    """An error as log fields. Of an unforeseen one, only the place: its text may quote data."""
    fields = {"error": error.message} | ({"hint": error.hint} if error.hint else {})
    if isinstance(error.__cause__, Exception) and type(error) is BlindjoinError:
        frames = traceback.extract_tb(error.__cause__.__traceback__)[-3:]
        fields["at"] = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
        if os.environ.get("BLINDJOIN_DEBUG"):
            traceback.print_exception(error.__cause__)
    return fields

"""A service's audit log: one JSON line for each session, refusal and publication."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from runtime.report import StepRecord
from runtime.store.files import open_private

FORMAT = 1
FILE = "audit.jsonl"


def entry(record: StepRecord) -> dict[str, Any]:
    return {
        "step": record.step,
        "peers": record.peers,
        "outcome": "failed" if record.error else "done",
        "error": record.error,
        "wall_s": round(record.ended - record.started, 4),
        "bytes": record.bytes,
        **record.notes,
    }


def append(store: Path, record: StepRecord) -> None:
    started = datetime.fromtimestamp(record.started, UTC).isoformat(timespec="milliseconds")
    line = json.dumps({"format": FORMAT, "time": started, **entry(record)})
    # Opened for each line, so that it can be rotated by renaming.
    with open(store / FILE, "a", opener=open_private) as file:
        file.write(line + "\n")

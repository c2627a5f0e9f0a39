"""What each step cost, for one party and for all of them together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

FORMAT = 1


@dataclass
class StepRecord:
    """One party's side of one step. Notes go to logs, the audit log and the report: counts, never data."""

    step: str
    leads: bool
    started: float
    cpu_started: float
    ended: float = 0.0
    cpu_ended: float = 0.0
    bytes: int = 0
    rounds: int = 0
    session: str = ""
    peers: dict[str, str] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    estimates: list[str] = field(default_factory=list)
    """The notes that another party of the same session knows better. A simulation reports that party's."""

    def note(self, **notes: Any) -> None:
        self.notes.update(notes)

    def estimate(self, **notes: Any) -> None:
        self.note(**notes)
        self.estimates += notes


def _summarise(records: Mapping[str, Sequence[StepRecord]]) -> dict[str, Any]:
    everyone = [record for own in records.values() for record in own]
    notes: dict[str, Any] = {}
    led: dict[str, dict[str, Any]] = {}
    known = {
        (own.session, key): value
        for own in everyone
        for key, value in own.notes.items()
        if key not in own.estimates
    }
    for party, own in records.items():
        for record in own:
            best = record.notes | {
                key: known[record.session, key] for key in record.estimates if (record.session, key) in known
            }
            notes.update(best)
            for key, value in best.items() if record.leads else ():
                led.setdefault(key, {})[party] = value
    for key, values in led.items():
        first = next(iter(values.values()))
        notes[key] = first if all(value == first for value in values.values()) else values
    # A service's sessions overlap, so its CPU time is taken across them and not added up.
    cpu_s = sum(max(r.cpu_ended for r in own) - min(r.cpu_started for r in own) for own in records.values())
    return {
        "wall_s": round(max(r.ended for r in everyone) - min(r.started for r in everyone), 4),
        "cpu_s": round(cpu_s, 4),
        "bytes": sum(record.bytes for record in everyone),
        "rounds": max(record.rounds for record in everyone),
        **notes,
    }


def combine(records: Mapping[str, Sequence[StepRecord]], peaks: Mapping[str, float]) -> dict[str, Any]:
    """The report. A note on which the parties that led a step differ is given for each by name."""
    steps: dict[str, dict[str, list[StepRecord]]] = {}
    named = [(party, record) for party, own in records.items() for record in own if record.error is None]
    for party, record in sorted(named, key=lambda pair: pair[1].started):
        steps.setdefault(record.step, {}).setdefault(party, []).append(record)
    parties = {
        party: {
            "peak_rss_mb": round(peak, 1),
            "steps": {step: _summarise({party: by[party]}) for step, by in steps.items() if party in by},
        }
        for party, peak in peaks.items()
    }
    return {
        "format": FORMAT,
        "steps": {step: _summarise(by) for step, by in steps.items()},
        "parties": parties,
    }


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.2f} GB"


def as_text(report: Mapping[str, Any]) -> str:
    """A job says what came of a step in a note called `result`."""
    lines = [f"{'step':<10}{'time':>9}{'traffic':>10}{'rounds':>8}  result"]
    for name, step in report["steps"].items():
        result = step.get("result", "")
        if isinstance(result, dict):
            result = "; ".join(f"{party}: {text}" for party, text in sorted(result.items()))
        lines.append(
            f"{name:<10}{step['wall_s']:>7.2f} s{_size(step['bytes']):>10}{step['rounds']:>8}  {result}"
        )
    lines += [f"notice: {step['notice']}" for step in report["steps"].values() if step.get("notice")]
    return "\n".join(line.rstrip() for line in lines)

"""From the opened counts to `profile.json`."""

import math

import numpy as np

from protocols.arrays import Floats
from protocols.blocks.marks import SEGMENT, WEIGHT_BITS
from protocols.blocks.shares import StoredJoin
from protocols.models.outline import ColumnOutline, Outline
from protocols.privacy.accounting import DELTA
from protocols.profile import counting, statistics
from protocols.profile.counting import Counts
from protocols.profile.statistics import Estimate
from protocols.profile.steps import Shape
from protocols.reports.profile import FORMAT
from protocols.roles import CLIENT, PROVIDER
from protocols.tables import stability
from runtime.store.migrations import Document

_VAGUE_IV = 0.1  # An interval this wide does not tell a useless column from a useful one.


def _fields(name: str, estimate: Estimate) -> Document:
    return {name: estimate.value, f"{name}_interval": estimate.interval and [*estimate.interval]}


def _amount(count: float) -> float:
    """Never under zero. Whole unless rows are weighted."""
    return int(count) if (count := max(float(count), 0.0)).is_integer() else count


def _hits(counts: Floats, rows: float, noise: float) -> Document:
    """`counts` are the matched good rows, and the bad ones."""
    return {
        "rows": _amount(rows),
        "matches": _amount(min(counts.sum(), rows)),
        **_fields("hit_rate", statistics.rate(counts.sum(), rows, noise * math.sqrt(2))),
        "bad_rate": statistics.rate(counts[1], counts.sum()).value,
    }


def _stability(counts: Floats, kinds: list[str], noise: float) -> Document:
    """Each segment against all other rows."""
    deviations = noise * np.sqrt([1, max(len(counts) - 1, 0)])
    each = [
        statistics.divergence(np.stack([own, counts.sum(axis=0) - own]), kinds, deviations) for own in counts
    ]
    largest = max(each, key=lambda own: -1 if own.value is None else own.value, default=Estimate(None))
    return {**_fields("psi", largest), "psi_by_segment": [own.value for own in each]}


def _bins(outline: ColumnOutline, places: list[int], counts: Floats, noise: float) -> list[Document]:
    bins, evidence = [], stability.woe(counts, max(noise / 2, 0.5))
    for place, (good, bad), woe in zip(
        places, np.maximum(counts, 0).T.tolist(), evidence.tolist(), strict=True
    ):
        readable = good + bad > 4 * noise
        bins.append(
            {
                "label": outline.label(place),
                "kind": outline.kinds[place],
                "count": _amount(good + bad),
                "good": _amount(good),
                "bad": _amount(bad),
                "bad_rate": bad / (good + bad) if readable else None,
                "woe": woe if readable else None,
            }
        )
    return bins


def _columns(shape: Shape, counts: Counts, outlines: dict[str, Outline], unit: float) -> list[Document]:
    """The highest IV first."""
    owned = [(owner, *own) for owner, outline in outlines.items() for own in enumerate(outline.columns, 1)]
    cells, documents = counting.cells_of(shape), []
    noise = cells.by_label.deviation * unit
    for position, (owner, number, outline) in enumerate(owned):
        # Where no row can lack a record, that bin holds only noise.
        places = [*range(owner == CLIENT or shape.keep == "matched", len(outline.kinds))]
        kinds, own = (
            [str(outline.kinds[place]) for place in places],
            counts.by_label[position][:, places] * unit,
        )
        missing = own[:, np.isin(kinds, ["missing", "special"])].sum()
        by_segment = counts.by_segment[position][:, places] * unit
        documents.append(
            {
                "owner": owner,
                "name": outline.name or f"column {number}",
                **_fields("iv", statistics.divergence(own, kinds, np.full(2, noise))),
                **_fields("ks", statistics.ks(own, kinds, np.full(2, noise))),
                "missing_rate": statistics.rate(missing, own[:, np.array(kinds) != "no record"].sum()).value,
                **_stability(by_segment, kinds, cells.by_segment.deviation * unit),
                "bins": _bins(outline, places, own, noise),
            }
        )
    return sorted(documents, key=lambda column: -(column["iv"] or 0))


def _hit_rates(shape: Shape, counts: Floats, join: StoredJoin, by: str | None, unit: float) -> Document:
    """From one provider's `Counts.hits`."""
    noise, hits, marks = counting.cells_of(shape).hits.deviation * unit, counts * unit, join.own_marks()
    weights = np.ldexp(marks[:, counting.weight_mark(shape)], -WEIGHT_BITS) * unit if shape.weighted else None
    rows = np.bincount(marks[:, SEGMENT], weights)
    each = zip(join.segments.names, hits, rows, strict=True) if by and join.segments else ()
    return {
        **_hits(hits.sum(axis=0), rows.sum(), noise * math.sqrt(shape.segments)),
        "segments": [{"name": name, **_hits(own, size, noise)} for name, own, size in each],
    }


def _notes(shape: Shape, profiled: list[Document]) -> list[str]:
    remedy = "" if shape.level.exact else " More matches would help, or privacy.epsilon: exact on every side."
    widths = [column["iv_interval"][1] - column["iv"] for column in profiled if column["iv_interval"]]
    if 2 * sum(column["iv"] is None for column in profiled) > len(profiled):
        return [f"One of the label's classes has too few matched rows to measure IV.{remedy}"]
    if widths and 2 * (width := float(np.median(widths))) > _VAGUE_IV:
        return [f"The table is small for the noise: an IV may be off by {width:.2f}.{remedy}"]
    if shape.segments > 1 and any(None in column["psi_by_segment"] for column in profiled):
        return [f"Some segments have too few matched rows to measure PSI.{remedy}"]
    return []


def describe(
    shape: Shape, counts: Counts, join: StoredJoin, offered: dict[str, Outline], by: str | None
) -> Document:
    """`offered` has each provider's name and outline."""
    exact, label, units = shape.level.exact, join.encoding.label, join.weight_units
    unit = 1.0 if units is None else units.exact if exact else units.capped
    cost, deviation = counting.cost(shape), counting.cells_of(shape).by_label.deviation * unit
    privacy = {
        "epsilon": shape.level.epsilon,
        "delta": DELTA + cost.delta,
        "rho": cost.rho,
        "deviation": deviation,
    }
    owners = [*offered] if len(offered) > 1 else [PROVIDER]
    outlines = dict(zip(owners, offered.values(), strict=True))
    outlines[CLIENT] = Outline.of(join.encoding, names=True, edges=True)
    profiled = _columns(shape, counts, outlines, unit)
    rates = [_hit_rates(shape, own, join, by, unit) for own in counts.hits]
    return {
        "format": FORMAT,
        "join": join.id,
        "version": join.version,
        "provider": ", ".join(offered),
        "label": label and label.name,
        "positive": label and label.positive,
        "exact": exact,
        "privacy": dict.fromkeys(privacy) if exact else privacy,
        "notes": _notes(shape, profiled),
        "by": by,
        **(rates[0] if len(rates) == 1 else {}),
        "providers": [
            {"name": name, "owner": owner, **own}
            for name, owner, own in zip(offered, owners, rates, strict=True)
        ],
        "columns": profiled,
    }

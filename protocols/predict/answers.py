"""From the client's values and each provider's partial scores to the fields of an answer. Calls block."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.crypto.curve import as_bytes
from protocols.models.contributions import contributions
from protocols.models.model import ModelHalf
from protocols.predict import reasons
from protocols.predict.drift import Counts, Drift, Marks
from protocols.predict.link import Partials
from protocols.predict.reasons import Places
from protocols.roles import CLIENT
from protocols.tables.encode.expanding import shared_binning

Fields = dict[str, list[Any]]
"""A value for each row. None stands for an empty one."""
_REASONS = [f"reason_{number}" for number in range(1, reasons.MOST + 1)]
_BETWEEN = "; "


class Own(NamedTuple):
    """All that follows from the client's columns alone. Each array has a row for each applicant."""

    scores: Floats
    columns: Places
    sizes: Floats
    """Its own reasons."""
    fallback_scores: Floats
    fallback_columns: Places
    fallback_sizes: Floats
    """The same of the client-only model. NaN and zeros if there is none."""
    unusual: Marks
    """For each column."""


class Answering:
    def __init__(self, half: ModelHalf, providers: Sequence[str]) -> None:
        binning = shared_binning(half.encoding)
        self.half, self._providers, self.drift = half, providers, Drift(half, providers, binning)
        self._score = half.averaging(half.scorer(half.encoding, binning))
        self._labels = [f"{CLIENT}:{name}" for name in half.novelty.names]
        self._contributions = contributions(half, half, binning).of
        self._fallback = half.baseline and (
            half.averaging(half.baseline.scorer(half.encoding, binning)),
            contributions(half, half.baseline, binning).of,
        )
        self.fields: dict[str, type] = {
            "score": float,
            "found": bool,
            "fallback_score": float,
            **dict.fromkeys(("points", "fallback_points") if half.card else (), int),
            **dict.fromkeys((*_REASONS, "unusual", "no_record", "unavailable", "model", "data_version"), str),
        }

    def own(self, values: Floats) -> tuple[Own, Counts]:
        """From parsed values of shape (columns, rows)."""
        novelty, scores = self.half.novelty, self._score(values)
        unseen, out_of_range = novelty.unseen(values), novelty.out_of_range(values)
        if self._fallback:
            fallback, added = (function(values) for function in self._fallback)
        else:
            fallback, added = np.full(len(scores), np.nan), np.zeros(values.T.shape)
        own = Own(
            scores,
            *reasons.largest(self._contributions(values)),
            fallback,
            *reasons.largest(added),
            (unseen | out_of_range).T,
        )
        return own, self.drift.count_own(values, scores, unseen, out_of_range)

    def joint(
        self, own: Own, theirs: Sequence[Partials | None], failed: Collection[str]
    ) -> tuple[Fields, Counts]:
        """If any provider `failed`, no row has a score. `theirs` has None for it, and for any not asked."""
        half, rows, counts = self.half, len(own.scores), self.drift.count_unavailable(failed, len(own.scores))
        answered = {name: each for name, each in zip(self._providers, theirs, strict=True) if each}
        totals, (lacking, unusual) = own.scores, np.zeros((2, rows, len(answered)), bool)
        labels, places, sizes = [*self._labels], [own.columns], [own.sizes]
        for number, (name, partials) in enumerate(answered.items()):
            held, provider = ~np.isnan(partials.scores), _Provider.of(name, partials)
            totals, lacking[:, number], unusual[:, number] = totals + provider.scores, ~held, provider.unusual
            places.append(provider.places + len(labels))
            sizes.append(provider.sizes)
            labels += provider.labels
            counts |= self.drift.count_provider(name, provider.scores, held, provider.unusual)
        unavailable = [name for name in self._providers if name in failed]
        found: Marks = np.asarray(~lacking.all(axis=1) & (not unavailable))
        if not unavailable:
            counts |= self.drift.count_totals(totals, found)

        order, largest = reasons.largest(np.hstack(sizes))
        chosen = np.where(largest > 0, np.hstack(places)[np.arange(rows)[:, None], order], -1)
        fallback = np.where(own.fallback_sizes > 0, own.fallback_columns, -1)
        texts = np.array([*labels, None], object)[np.where(found[:, None], chosen, fallback).T]
        fields: Fields = {}
        for prefix, logits, shown in (
            ("", totals, found),
            ("fallback_", own.fallback_scores, ~found & bool(self._fallback)),
        ):
            fields[f"{prefix}score"] = _where(shown, half.prediction(np.where(shown, logits, 0)))
            if half.card:
                points = half.card.scale.points(np.where(shown, logits, 0))
                fields[f"{prefix}points"] = _where(shown, points.astype(np.int64))
        versions = [f"{name}:" * (len(theirs) > 1) + each.table.version for name, each in answered.items()]
        fields |= {
            "found": [None] * rows if unavailable else found.tolist(),
            **dict(zip(_REASONS, texts.tolist(), strict=True)),
            "unusual": _listed(np.hstack([own.unusual, unusual]), [*self._labels, *answered]),
            "no_record": _listed(lacking, [*answered]),
            "unavailable": [_BETWEEN.join(unavailable) or None] * rows,
            "model": [half.id] * rows,
            "data_version": [_BETWEEN.join(versions) or None] * rows,
        }
        return {name: fields[name] for name in self.fields}, counts


class _Provider(NamedTuple):
    """One provider's share of each answer."""

    scores: Floats
    labels: list[str]
    places: Places
    sizes: Floats
    """Its reasons, by their places among its labels."""
    unusual: Marks

    @classmethod
    def of(cls, name: str, partials: Partials) -> "_Provider":
        """Where it seals no reasons or has no record, its whole part is one reason."""
        legend, lacking = partials.table.legend, np.isnan(partials.scores)
        scores = partials.filled
        places, sizes = lacking[:, None].astype(np.intp), (scores - legend.neutral)[:, None]
        labels, unusual = [name, f"{name}:no record"], np.zeros(len(scores), bool)
        if legend.columns:
            columns, coarse, unusual = reasons.unpack(
                partials.payloads[:, 1], len(legend.columns), legend.step
            )
            places, sizes = np.hstack([places, columns + 2]), np.hstack([sizes * lacking[:, None], coarse])
            labels += [f"{name}:{column}" for column in legend.columns]
        return cls(scores, labels, places, sizes, unusual)


def _where(shown: Marks, values: NDArray[Any]) -> list[Any]:
    return [own if is_shown else None for own, is_shown in zip(values.tolist(), shown.tolist(), strict=True)]


def _listed(marks: Marks, names: list[str]) -> list[str | None]:
    """For each row, the names that it has a mark for."""
    if not marks.any():
        return [None] * len(marks)
    rows = as_bytes(marks)
    texts = {own: _BETWEEN.join(itertools.compress(names, own)) or None for own in set(rows)}
    return [*map(texts.get, rows)]

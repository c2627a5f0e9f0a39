"""model.html, from a made-up half."""

import contextlib

import numpy as np

from protocols.models.model import ModelHalf
from protocols.models.record import Record
from protocols.models.scorecard.card import Card, CardColumn, Evidence, Scale
from protocols.reports.model import page
from protocols.tables.settings import DataSettings
from protocols.tables.table import Table
from tests.reports.pages import Page


def test_a_scorecard_s_bin_shows_no_bad_rate_if_it_is_empty_or_may_be_all_noise(tmp_path):
    table = {"id": np.arange(300), "grade": ["A", "B", "C"] * 100}
    with contextlib.closing(Table(table, DataSettings(id=["id"]), tmp_path, binned=True)) as read:
        encoding = read.encoding
    # A's rows are sound. B has a WOE, though noise has emptied it. C has rows, but too few to judge.
    figures = {"A": (75.0, 25.0, 0.5), "B": (0.0, 0.0, -0.25), "C": (2.0, 3.0, 0.0)}
    bins = encoding.feature_columns[0].bins
    good, bad, woe = np.array([figures.get(own.label, (0, 0, 0)) for own in bins]).T.tolist()
    evidence = Evidence(iv=0.1, woe=woe, good=good, bad=bad)
    column = CardColumn(name="grade", points=[7] * len(bins), evidence=evidence)
    counts = {"matches": 105, "training_rows": 105, "held_out_rows": 0}
    half = ModelHalf(
        **dict.fromkeys(("id", "join", "version"), "0" * 32),
        kind="scorecard",
        side="client",
        encoding=encoding,
        card=Card(scale=Scale(), base_points=500, columns=[column]),
        record=Record(trained="today", partner="bureau", settings={}, privacy=None, **counts),
    )
    text = Page(page(half)).text
    assert "A 100 25.0% 0.50 7" in text
    assert "B 0 \N{EN DASH} \N{MINUS SIGN}0.25 7" in text and "C 5 \N{EN DASH} 0.00 7" in text

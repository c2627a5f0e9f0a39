"""Older formats open through their migrations, and newer ones are refused by name."""

import contextlib

import pytest

from runtime.errors import BlindjoinError
from runtime.store import ledger
from runtime.store.ledger import Ledger
from runtime.store.migrations import Stored


def in_cents(document, _path):
    return {"cents": 100 * document["euros"]}


def with_currency(document, _path):
    return {**document, "currency": "EUR"}


class Price(Stored):
    migrations = (in_cents, with_currency)
    cents: int
    currency: str


@pytest.mark.parametrize("document", [{"euros": 3}, {"format": 1, "euros": 3}, {"format": 2, "cents": 300}])
def test_each_earlier_format_opens_as_the_present_one(document, tmp_path):
    today = Price.parse(document, tmp_path).document()
    assert today == {"format": 3, "cents": 300, "currency": "EUR"}
    assert Price.parse(today, tmp_path).document() == today


@pytest.mark.parametrize("found", [0, 4, "1", None, True])
def test_an_unknown_format_is_refused_by_name(found, tmp_path):
    with pytest.raises(
        BlindjoinError, match=f"price has format {found}, and this release reads formats up to 3"
    ):
        Price.parse({"format": found, "euros": 3}, tmp_path / "price")


def test_a_ledger_is_migrated_once_and_whole_or_not_at_all(tmp_path, monkeypatch):
    def double(own, _path):
        own.put("ids", 2 * own.get("ids"))
        return own

    def fail(_own, _path):
        raise KeyboardInterrupt

    def ids():
        with contextlib.closing(Ledger(tmp_path / "ledger")) as own:
            return own.get("ids")

    with contextlib.closing(Ledger(tmp_path / "ledger")) as own:
        own.put("ids", 7)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ledger, "MIGRATIONS", [double, fail])
        ids()
    assert ids() == 7
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "MIGRATIONS", [double])
        assert [ids(), ids()] == [14, 14]
    with pytest.raises(BlindjoinError, match="has format 2"):
        ids()

"""Charging ahead, and a ledger that cannot be written."""

import asyncio
import contextlib
import os
import tempfile
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from runtime import policy
from runtime.compute.workers import Workers
from runtime.config.schema import Grant, WorkerSettings
from runtime.errors import MachineError, RefusedError
from runtime.store.ledger import Ledger

NOBODY = 65534


class Stream:
    """One client's queries, which share a reserve."""

    def __init__(self, ledger, workers):
        self.ledger, self.workers, self.served = ledger, workers, 0
        self.reserve = policy.Reserve(ledger, workers, "bank", "predict")
        self.account = self.session()
        self.grant(100_000)

    def grant(self, ids):
        self.config = SimpleNamespace(policy={"bank": {"predict": Grant(ids=ids, per="day")}})

    def session(self):
        return policy.Account(self.ledger, "bank", "predict", self.reserve)

    def on_disk(self, per="ever"):
        return policy.used(self.ledger, "bank", "predict", per)["ids"]

    async def ask(self, ids=1, account=None):
        """Whether the reserve paid. A crash at this moment must give nothing back."""
        account = account or self.account
        if not (drawn := account.draw(self.config, ids)):
            await self.workers.run(account.charge, self.config, ids)
        self.served += ids
        assert self.served <= self.on_disk() <= self.served + 1000
        await asyncio.sleep(0.001)
        return drawn

    async def until_ahead(self):
        while not (await self.ask() and self.on_disk() > self.served + 1):
            pass


@pytest.fixture
def stream(tmp_path, monkeypatch):
    monkeypatch.setattr(policy, "_TICKS", 20)
    now = policy._now()
    monkeypatch.setattr(policy, "_now", lambda: now)
    with (
        contextlib.closing(Ledger(tmp_path / "ledger.sqlite")) as ledger,
        contextlib.closing(Workers(WorkerSettings())) as workers,
    ):
        yield Stream(ledger, workers)


def test_a_stream_is_charged_ahead_and_pays_only_for_what_it_used(stream):
    async def main():
        await stream.until_ahead()
        while stream.on_disk() > stream.served:  # It pauses.
            await asyncio.sleep(0.01)
        await stream.until_ahead()
        await stream.reserve.close()
        assert stream.on_disk() == stream.served

        await stream.until_ahead()
        await stream.ask(100_000 - stream.served, stream.session())
        with pytest.raises(RefusedError, match="has 0 left"):
            await stream.ask()

    asyncio.run(main())


def test_once_the_ids_are_spent_a_retry_costs_no_session(stream):
    async def main():
        await stream.ask(100_000)
        for _ in range(3):
            with pytest.raises(RefusedError, match="ids a day has 0 left"):
                await stream.ask(0, stream.session())

    asyncio.run(main())
    assert policy.used(stream.ledger, "bank", "predict", "day")["sessions"] == 1


def test_a_reserve_outlives_neither_its_day_nor_its_grant(stream, monkeypatch):
    async def main():
        await stream.until_ahead()
        tomorrow = policy._now() + timedelta(days=1)
        monkeypatch.setattr(policy, "_now", lambda: tomorrow)
        before = stream.served
        await stream.until_ahead()
        await stream.reserve.close()
        assert (stream.on_disk("day"), stream.on_disk()) == (stream.served - before, stream.served)

        await stream.until_ahead()
        stream.grant(stream.served - before)
        with pytest.raises(RefusedError, match="has 0 left"):
            await stream.ask()

    asyncio.run(main())


@contextlib.contextmanager
def as_a_user():
    """Root may write anywhere."""
    root = os.geteuid() == 0
    os.seteuid(NOBODY if root else os.geteuid())
    try:
        yield
    finally:
        os.seteuid(0 if root else os.geteuid())


@pytest.mark.parametrize("locked", ["ledger.sqlite", "."])
def test_a_read_only_ledger_is_not_called_damaged(locked):
    with as_a_user(), tempfile.TemporaryDirectory() as name:
        path = Path(name) / "ledger.sqlite"
        with contextlib.closing(Ledger(path)) as ledger:
            ledger.put("ids", 7)
        path.with_name("ledger.sqlite-journal").unlink()
        (Path(name) / locked).chmod(0o500)
        with contextlib.closing(Ledger(path)) as ledger:
            assert ledger.get("ids") == 7
            with pytest.raises(MachineError, match="readonly") as raised:
                ledger.put("ids", 8)
        assert "write to the store" in raised.value.hint

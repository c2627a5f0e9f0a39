"""Restarts, repeated attempts, new lineages and damage."""

import asyncio
import shutil
import stat
from unittest.mock import Mock

import polars as pl
import pytest

from protocols.blocks.published import building, digests
from protocols.blocks.published import data as life_cycle
from protocols.blocks.published.data import BreakError, published, take_up
from protocols.blocks.published.frames import read_frames
from runtime.config.schema import Grant
from runtime.errors import BlindjoinError, DamagedError, InputError
from runtime.job import Request
from runtime.part import Part
from runtime.publication import Publication
from runtime.service.publisher import Publisher
from tests.published.provider import damage, records

TABLE = pl.DataFrame({"id": [f"p{n}" for n in range(12)], "x": range(12)})
DELETE = {"deletions": "id\np3\n"}


def forbid_reading(monkeypatch):
    for name in ("from_file", "with_edits", "compacted"):
        monkeypatch.setattr(building.Builder, name, None)


def test_an_unchanged_file_undoes_no_changes_unless_asked(provider, monkeypatch):
    assert published(provider.party) is None
    first, edited = provider.publish(TABLE, "start"), provider.publish(**DELETE)
    assert edited.fingerprint is None
    with monkeypatch.context() as patch:
        forbid_reading(patch)
        provider.restart()
        for cause in ("start", "request"):
            assert provider.publish(cause=cause).id == edited.id
            assert "changes applied since stay" in provider.notes["notice"]
    assert provider.publish(force=True).id == provider.publish().id
    back = provider.publish(revert=True)
    assert ("p3" in records(back), back.fingerprint, list(back.touched())) == (
        True,
        first.fingerprint,
        [b"p3"],
    )


def test_new_settings_undo_no_changes_unless_asked(provider):
    provider.publish(TABLE)
    edited = provider.publish(**DELETE)
    provider.restart(duplicates="last")
    assert provider.publish(cause="start").id == edited.id
    with pytest.raises(BreakError, match="would undo the changes"):
        provider.publish()
    with pytest.raises(InputError, match="settings changed"):
        provider.publish(changes="id,x\np1,1\n")
    forced = provider.publish(revert=True)
    assert (forced.rows, forced.settings.duplicates, forced.lineage != edited.lineage) == (12, "last", True)


def test_a_file_that_holds_the_changes_is_the_same_data(provider):
    provider.publish(TABLE)
    edited = provider.publish(**DELETE)
    order = list(records(edited))
    assert provider.publish(**DELETE).id == edited.id
    assert provider.notes["unknown_deletions"] == 1
    data = provider.publish(TABLE.filter(pl.col("x") != 3).reverse())
    assert (data.id, list(records(data))) == (edited.id, order)
    assert data.fingerprint


@pytest.mark.parametrize(
    "table", [TABLE.with_columns(y=1), TABLE.select("x", "id"), TABLE.with_columns(pl.col("x") + 1)]
)
def test_other_columns_or_mostly_other_rows_start_a_lineage(provider, table):
    first, data = provider.publish(TABLE), provider.publish(table)
    assert (data.lineage != first.lineage, len(data.touched())) == (True, 0)


@pytest.mark.parametrize("request_", [{}, {"table": TABLE.head(11)}, DELETE])
def test_a_lineage_ends_with_age_but_not_at_a_plain_restart(provider, monkeypatch, request_):
    first = provider.publish(TABLE)
    monkeypatch.setattr(life_cycle, "LINEAGE_S", 0)
    assert provider.publish(cause="start").lineage == first.lineage
    data = provider.publish(**request_)
    assert (data.lineage != first.lineage, len(data.touched()), data.rows) == (True, 0, 12 - bool(request_))


@pytest.mark.parametrize("request_", [{"table": TABLE.filter(pl.col("x") != 3)}, DELETE])
def test_a_lineage_ends_when_hashes_change(provider, monkeypatch, request_):
    first, original = provider.publish(TABLE), pl.Series.hash
    before = digests.canary(1)
    monkeypatch.setattr(pl.Series, "hash", lambda series, seed=0: original(series, seed + 99))
    assert digests.canary(1) != before
    data = provider.publish(**request_)
    assert (data.lineage != first.lineage, data.rows, "p3" in records(data)) == (True, 11, False)


def test_full_keeps_the_changes_and_takes_the_deleted_off_the_disk(provider):
    provider.publish(TABLE)
    edited = provider.publish(**DELETE)
    expected, data = records(edited), provider.publish(full=True)
    assert (records(data), data.fingerprint, data.lineage != edited.lineage) == (expected, None, True)
    store = provider.party.store.root
    sizes = list(store.rglob("*-sizes.rows"))
    frames = [
        own for path in sizes for own in read_frames(path.parent, path.name.removesuffix("-sizes.rows"))
    ]
    assert {key for frame in frames for key in frame["id"]} == {key.encode() for key in expected}
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o77 for path in store.rglob("*"))


@pytest.mark.parametrize(
    "request_", [{"table": TABLE.head(11)}, DELETE, {"full": True}, DELETE | {"full": True}]
)
def test_a_repeated_attempt_finds_what_the_first_left(provider, monkeypatch, request_):
    provider.publish(TABLE)
    left = provider.publish(switch=False, **request_)
    provider.restart()
    with monkeypatch.context() as patch:
        forbid_reading(patch)
        data = provider.publish(**request_)
    assert (data.id, data.lineage) == (left.id, left.lineage)
    assert provider.publish(full=True).lineage != left.lineage


def test_a_first_attempt_is_resumed_unless_it_is_damaged(provider):
    left = provider.publish(TABLE, "start", switch=False)
    assert provider.publish(cause="start", switch=False).id == left.id
    damage(left.table, "cells.rows")
    assert len(records(provider.publish(cause="start"))) == 12


def test_a_restart_does_not_resume_what_was_forced(provider):
    first = provider.publish(TABLE)
    provider.publish(TABLE.rename({"x": "y"}), switch=False, force=True)
    assert provider.publish(cause="start").id == first.id
    assert 'column "x" is gone' in provider.notes["notice"]


def test_a_file_that_changes_while_it_is_read_is_refused(provider, monkeypatch):
    frame_of = building.frame_of

    def overtaken(*given):
        provider.write(TABLE.head(5))
        return frame_of(*given)

    monkeypatch.setattr(building, "frame_of", overtaken)
    with pytest.raises(BlindjoinError, match="has changed"):
        provider.publish(TABLE)
    assert provider.party.store.versions("data").names() == []


HARMS = {
    "cells": lambda data: damage(data.table, "cells.rows"),
    "index": lambda data: damage(data.table, "index.rows"),
    "manifest": lambda data: damage(data.head, "manifest"),
    "sample": lambda data: damage(data.head, "sample.rows"),
    "removed": lambda data: [shutil.rmtree(item.path) for item in data.items],
}


@pytest.mark.parametrize("harm", HARMS)
def test_damage_is_repaired_only_from_the_very_file(provider, harm):
    data = provider.publish(TABLE)
    expected = records(data)
    provider.write(TABLE.head(11))
    assert provider.publish(cause="repair").id == data.id
    HARMS[harm](data)
    with pytest.raises(InputError, match="the data file has changed since it was published"):
        provider.publish(cause="repair")
    assert records(provider.publish(TABLE, "repair")) == expected


@pytest.mark.parametrize("harm", HARMS)
def test_damage_never_brings_the_deleted_back(provider, harm):
    provider.publish(TABLE)
    HARMS[harm](provider.publish(**DELETE))
    for cause in ("repair", "start", "request"):
        with pytest.raises(InputError, match="changes applied to it are lost"):
            provider.publish(cause=cause)
        provider.restart()
    with pytest.raises(InputError, match="is damaged"):
        provider.publish(changes="id,x\np1,5\n")
    assert provider.publish(revert=True).rows == 12


def test_a_lost_ledger_never_brings_the_deleted_back(provider):
    provider.publish(TABLE)
    edited = provider.publish(**DELETE)
    (provider.party.store.root / "ledger.sqlite").unlink()
    provider.restart()
    assert provider.publish(cause="start").id == edited.id


def test_a_reader_notices_damage(provider):
    data = provider.publish(TABLE)
    damage(data.table, "cells.rows")
    with pytest.raises(DamagedError):
        records(data)


def test_no_session_starts_in_the_memory_that_a_publication_needs(provider):
    async def main():
        with Publication(provider.party, "request", Request()) as publication:
            await publication.once(take_up)
            whole = asyncio.create_task(
                capacity.admit(Mock(draining=False, unread=0), "bank", capacity.memory, 0)
            )
            await asyncio.sleep(0)
            assert capacity.queued == 1
        await whole

    provider.publish({"id": range(50), "x": range(50)})
    capacity = provider.party.capacity
    asyncio.run(main())


def test_a_session_waits_for_its_repair_also_behind_that_of_another_job(provider):
    party, grants, prepared = provider.party, {"join": Grant(), "predict": Grant()}, []
    party.config = party.config.model_copy(update={"policy": {"bank": grants}})

    async def prepare(publication):
        prepared.extend(publication.release)

    async def main():
        publisher = Publisher(party, dict.fromkeys(grants, Part(publish=prepare)))
        await publisher.start()
        prepared.clear()
        publisher.repair("join")
        await asyncio.sleep(0)
        publisher.repair("predict")
        await publisher.ready_for("predict", alone=True)
        assert prepared == ["join", "predict"]

    asyncio.run(main())

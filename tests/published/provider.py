"""A provider that publishes its data and nothing else, in the test's own process."""

import asyncio
import logging

import polars as pl

from protocols.blocks.published.data import take_up
from protocols.tables.records import read_records
from protocols.tables.settings import DataSettings
from runtime import logs
from runtime.config.schema import Config
from runtime.job import Request
from runtime.net import identity
from runtime.party import Party
from runtime.publication import Publication


class ProviderConfig(Config):
    data: DataSettings


class Provider:
    def __init__(self, folder, file="table.csv", **settings):
        self.folder, self.path, self.settings = folder, folder / file, {"id": ["id"], **settings}
        self.party = None
        identity.generate("provider", folder / "provider.crt", folder / "provider.key")
        self.restart()

    def restart(self, **settings):
        self.close()
        self.settings |= settings
        config = ProviderConfig(
            name="provider",
            role="provider",
            identity={"certificate": self.folder / "provider.crt", "key": self.folder / "provider.key"},
            listen="127.0.0.1:1",
            peers={},
            store=self.folder / "store",
            output=self.folder / "out",
            data=self.settings | {"path": self.path},
        )
        config._path = self.folder / "provider.yaml"
        self.party = Party(config, logs.make_log(logging.CRITICAL))

    def close(self):
        if self.party:
            asyncio.run(self.party.__aexit__())

    def write(self, content, name=None):
        """Text as it is, or a frame in the format of the file's name."""
        path = self.folder / name if name else self.path
        if isinstance(content, str):
            path.write_text(content)
        elif path.suffix == ".parquet":
            pl.DataFrame(content).write_parquet(path)
        else:
            pl.DataFrame(content).write_csv(path)
        return path

    def publish(self, table=None, cause="request", switch=True, **request):
        """Without `switch`, as if a job failed after the data was read."""
        if table is not None:
            self.write(table)
        for key in ("changes", "deletions"):
            if isinstance(request.get(key), str | dict | pl.DataFrame):
                request[key] = self.write(request[key], f"{key}.csv")
        with (
            Publication(self.party, cause, Request(**request)) as publication,
            self.party.step("prepare") as step,
        ):
            data = asyncio.run(publication.once(take_up))
            if switch:
                self.party.versions.switch(publication.release, 1)
        self.notes = step.notes
        return data


def records(data, reader=None):
    """Id -> its rows, without the id."""
    found = {}
    for block in read_records(reader or data.reader(False), data.settings):
        for key, row in zip(block.ids, block.frame.drop(data.settings.id).rows(), strict=True):
            found.setdefault(key.decode(), []).append(row)
    return found


def damage(item, name):
    path = item.path / name
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)

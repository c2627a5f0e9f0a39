"""Small tables, written as users would have them and read back through the encoding."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from protocols.tables.encode.decoding import decode
from protocols.tables.encode.encoding import Encoding
from protocols.tables.encode.expanding import encode
from protocols.tables.read import chunks
from protocols.tables.settings import DataSettings
from protocols.tables.stream import Encoded
from protocols.tables.summary import Summary
from protocols.tables.table import Table
from runtime.errors import InputError


@dataclass
class Opened:
    ids: list[bytes]
    cells: np.ndarray
    frame: pl.DataFrame
    encoding: Encoding
    summary: Summary
    bins: np.ndarray | None

    def __getitem__(self, column):
        return self.frame[column].to_list()

    def labels(self, name):
        """The label of each row's bin."""
        position = [column.name for column in self.encoding.columns].index(name)
        bins = self.encoding.columns[position].bins
        return [bins[byte].label for byte in self.bins[:, position]]


def open_noisily(ids, cells, bins, source):
    """Put each cell off by up to one unit, and decode under the stored encoding."""
    encoding = Encoding.model_validate_json(source.encoding.model_dump_json())
    assert encoding.model_dump() == source.encoding.model_dump()
    noise = np.random.default_rng(0).integers(-1, 2, cells.shape).view(np.uint64)
    return Opened(ids, cells, decode(cells + noise, encoding, bins), encoding, source.summary, bins)


@pytest.fixture
def file(tmp_path):
    """Text or bytes become a file; any other source stays as it is."""

    def write(content):
        if not isinstance(content, str | bytes):
            return content
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(file, tmp_path):
    def opened(content, binned=False, **settings):
        settings = DataSettings(**{"id": "id"} | settings)
        with Table(file(content), settings, tmp_path, binned=binned) as table:
            cells = np.concatenate(list(table.blocks()))
            bins = (
                np.vstack([encode(values, table.encoding)[1] for values in table.values()])
                if binned
                else None
            )
        return open_noisily(table.ids.to_list(), cells, bins, table)

    return opened


@pytest.fixture
def stream(file, tmp_path):
    def opened(content, encoding=None, **settings):
        with Encoded(file(content), DataSettings(**{"id": "id"} | settings), tmp_path, encoding) as table:
            ids, values = zip(*table.blocks(), strict=True)
        return open_noisily(pl.concat(ids).to_list(), *encode(np.hstack(values), table.encoding), table)

    return opened


@pytest.fixture
def refusal(read):
    """The message and hint with which a table is refused."""

    def text(content, **settings):
        with pytest.raises(InputError) as caught:
            read(content, **settings)
        return f"{caught.value.message} {caught.value.hint}"

    return text


@pytest.fixture
def column():
    """The CSV text of a table with these cells in column `x`, from line 2 on."""

    def text(cells, delimiter=","):
        rows = [("id", "x"), *((number, f'"{cell}"') for number, cell in enumerate(cells))]
        return "".join(f"{key}{delimiter}{cell}\n" for key, cell in rows)

    return text


@pytest.fixture
def small_chunks(monkeypatch):
    """Chunks of a few rows, so that small tables cross their borders."""
    monkeypatch.setattr(chunks, "CHUNK_CELLS", 8)


@pytest.fixture
def public_data():
    folder = Path(__file__).parents[2].parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return folder

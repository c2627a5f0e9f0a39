"""Lookup versions of format 1, with tags and records in two files, and only a fingerprint of their data."""

import numpy as np

from protocols.blocks.published.data import Data
from protocols.blocks.sealed import tag_index, upgrading
from protocols.blocks.sealed.layers import is_layer
from protocols.crypto.sealing import TAG_WORDS
from protocols.lookup.settings import subject_of
from runtime.store.rowfile import RowFile, RowWriter
from runtime.store.store import Store


def adopt(store: Store, data: Data) -> None:
    """Those of the published file become bases. Others are left to retention."""
    for item in store.versions("lookup").all():
        if is_layer(item) or item.document["recipe"][1] != data.fingerprint:
            continue
        (joined := item.path / tag_index.ROWS_FILE).unlink(missing_ok=True)
        with store.setting_aside():
            with (
                RowFile(item.path / "tags.rows") as tags,
                RowFile(item.path / "records.rows") as records,
                RowWriter(joined, np.uint64, TAG_WORDS + records.columns) as writer,
            ):
                for block in records.blocks():
                    writer.append(np.hstack([tags.read(writer.rows, writer.rows + len(block)), block]))
            frozen = {"words": records.columns, "columns": item.document["columns"]}
            upgrading.as_base(item, data, subject_of(item.document["recipe"][2]), frozen)
            tags.path.unlink()
            records.path.unlink()

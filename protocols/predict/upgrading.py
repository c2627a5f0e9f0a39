"""Sealed scores of format 1, which lay on a shelf for each client and knew only their file's fingerprint."""

from protocols.blocks.published.data import Data
from protocols.blocks.sealed import upgrading
from protocols.blocks.sealed.layers import is_layer
from runtime.store.files import private_folder
from runtime.store.store import Store

_OLD_SHELVES = "sealed-scores"


def adopt(store: Store, data: Data) -> list[str]:
    """Those of the published file become bases, whose subjects it returns. Outdated ones go."""
    versions = store.versions("predict")
    files = {item.name: item.document["recipe"][1] for item in versions.all() if not is_layer(item)}
    for client in store.shelf(_OLD_SHELVES).names():
        for item in (shelf := store.shelf(_OLD_SHELVES, client)).all():
            if not is_layer(item) and files.get(item.document["data"]) == data.fingerprint:
                item = upgrading.as_base(item, data, f"{client}/{item.document['subject']}", {})
            if is_layer(item):
                item.path.rename(private_folder(versions.path) / item.name)
            else:
                shelf.discard(item.name)
    return [
        item.document["subject"]
        for item in versions.all()
        if files and is_layer(item) and item.document["data"] == data.id
    ]

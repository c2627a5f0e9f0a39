"""A sealed table of format 1 has the rows of a base. It lacks a directory and its tie to the data."""

from protocols.blocks.published.data import Data
from protocols.blocks.sealed import copies, downloads, tag_index
from protocols.blocks.sealed.layers import LayerFacts
from runtime.store.migrations import Document
from runtime.store.store import Item


def as_base(item: Item, data: Data, subject: str, frozen: Document) -> Item:
    """For a table that was sealed from the very file that `data` holds. If interrupted, it can run again."""
    offer = copies.Offer(**item.document["offer"])
    (item.path / tag_index.DIRECTORY_FILE).unlink(missing_ok=True)
    downloads.write_directory(item.path, offer)
    facts = LayerFacts(
        offer=offer,
        key=item.document["key"],
        subject=subject,
        lineage=data.lineage,
        data=data.id,
        id_terms=data.settings.terms(),
        frozen=frozen,
    )
    return item.rewrite(facts)

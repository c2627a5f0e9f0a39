"""The bytes of memory and of disk that a service reserves for a sealed join. See `benchmarks/load.py`."""

from collections.abc import Sequence

from protocols.join.sealed.slots import Slots
from runtime.store.rowfile import BLOCK_BYTES
from runtime.store.spool import RESIDENT_BYTES


def at_provider(groups: Sequence[Slots]) -> tuple[int, int]:
    """The client's group comes first. As if every id matched, since no side may know that beforehand."""
    rows = groups[0].count
    stored = rows * (4 + 8 * sum(slots.shape.words for slots in groups))
    return 16 * rows + 6 * min(stored, BLOCK_BYTES), stored


def at_cloud(groups: Sequence[Slots]) -> tuple[int, int]:
    """Each group's slots lie in a spool. Their order, the tags and the picks are in memory."""
    spools = [8 * slots.count * slots.shape.words for slots in groups]
    on_disk = sum(size for size in spools if size > RESIDENT_BYTES)
    blocks = 24 * min(sum(spools), BLOCK_BYTES)  # Those on their way, and the copies that masking makes.
    return sum(spools) - on_disk + blocks + 100 * sum(slots.count for slots in groups), on_disk

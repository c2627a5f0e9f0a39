"""The row masks that a version's `mask` setting names."""

from protocols.crypto.lwr import LwrMasks
from protocols.crypto.masks import AesMasks, RowMasks
from protocols.join.settings import MaskName


def row_masks(mask: MaskName, columns: int, version: str) -> RowMasks:
    return LwrMasks(columns, version) if mask == "lwr" and columns else AesMasks(columns)

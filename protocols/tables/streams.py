"""Blocks of a table, one after another, with the summary of their reading."""

from collections.abc import Iterator
from typing import TypeVar

from protocols.tables.summary import Summary

Block = TypeVar("Block")


class Stream(Iterator[Block]):
    """`summary` has the columns from the start, and the counts once the last block is taken."""

    def __init__(self, blocks: Iterator[Block], summary: Summary) -> None:
        self.summary = summary
        self._blocks = blocks

    def __next__(self) -> Block:
        return next(self._blocks)

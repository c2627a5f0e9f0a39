"""Parsing a table's pieces side by side, although parsers learn as they go: a category, or a decimal mark."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

from protocols.tables.parse.parsers import Parser
from protocols.tables.read.chunks import Chunk, Piece, Starmap

T = TypeVar("T")
Work = Callable[[list[Parser], Chunk], T]


def _on_copies(work: Work[T], parsers: list[Parser], piece: Piece) -> tuple[list[T], list[Parser] | None]:
    """Also gives the copies, if they have learnt anything."""
    own = [parser.copy() for parser in parsers]
    return [work(own, chunk) for chunk in piece()], None if own == parsers else own


def map_pieces(
    work: Work[T], parsers: list[Parser], pieces: Iterator[Piece], starmap: Starmap
) -> Iterator[T]:
    """`work(parsers, chunk)` for each chunk, with the result of doing so in order. `parsers` is updated.

    Pieces go one at a time while the parsers learn, and else many at once. If one of many then teaches them
    something, those after it are parsed again.
    """
    unfinished = deque[Piece]()

    def waiting() -> Iterator[Piece]:
        yield from list(unfinished)
        for piece in pieces:
            unfinished.append(piece)
            yield piece

    learning = True
    while any(waiting()):
        calls = (
            (work, list(parsers), piece) for piece in itertools.islice(waiting(), 1 if learning else None)
        )
        for results, learnt in starmap(_on_copies, calls):
            unfinished.popleft()
            yield from results
            if learning := learnt is not None:
                parsers[:] = learnt
                break

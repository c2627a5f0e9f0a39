"""CSV and TSV files, gzipped or not.

Polars parses each block that is regular. It neither counts lines nor minds a short row, so any other block
goes to the standard library's parser, which is slower and exact about both.
"""

import csv
import gzip
import io
import itertools
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.tables.read.chunks import Chunk, Reader, rows_per_chunk
from protocols.tables.read.headers import SEARCHED_ROWS, Header, find_header
from protocols.tables.settings import DataSettings
from protocols.tables.summary import count
from runtime.errors import InputError

MAX_LINE = 2**24
_CHARACTERS_PER_CELL = 8
_QUOTE, _NEWLINE, _RETURN = b'"\n\r'
_ENCODING_HINT = "set data.encoding, for example to gbk, utf-16 or cp1252."


def open_delimited(path: Path, settings: DataSettings, *, gzipped: bool) -> Reader:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    file = _File(path, settings.encoding, gzipped)
    with file.open() as stream:
        head: list[str] = []
        size = 0
        while len(head) < SEARCHED_ROWS and size < MAX_LINE and (line := file.line(stream)):
            head.append(line)
            size += len(line)
    file.encode("".join(head), 1)
    if not any(line.strip() for line in head):
        raise InputError(f"{path.name}: the file is empty.")
    head[0] = head[0].removeprefix("\N{BYTE ORDER MARK}")
    others = [mark for mark in ";\t|" if any(mark in line for line in head)]
    layouts = [_layout(head, mark, settings) for mark in settings.delimiter or [",", *others]]
    layout = max(layouts, key=lambda found: found.fit)
    header = Header(layout.names, f"{path.name}, line {layout.title_lines + 1}")
    body = _Body(file, layout)
    return Reader(path.name, "line", header, body.chunks, layout.title_lines, layout.delimiter != ";")


@dataclass(frozen=True)
class _File:
    path: Path
    encoding: str
    gzipped: bool

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        # Bytes that do not decode come through as surrogates, so that `encode` can name their line.
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        try:
            binary = gzip.GzipFile(self.path) if self.gzipped else self.path.open("rb")
            with io.TextIOWrapper(binary, encoding, "surrogateescape", newline="") as stream:
                yield stream
        except UnicodeError:
            raise InputError(f"{self.path.name}: the text is not {self.encoding}.", _ENCODING_HINT) from None
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise InputError(f"{self.path.name}: the gzip file is damaged or cut short.") from None

    def line(self, stream: TextIO) -> str:
        line = stream.readline(MAX_LINE)
        if len(line) == MAX_LINE:
            raise InputError(f"{self.path.name}: a line is longer than the limit of {MAX_LINE:,} characters.")
        return line

    def encode(self, text: str, line: int) -> bytes:
        """As UTF-8. A NUL means UTF-16, or no text at all."""
        try:
            data, fault = text.encode(), text.find("\0")
        except UnicodeEncodeError as error:
            data, fault = b"", error.start
        if fault >= 0:
            line += text.count("\n", 0, fault)
            raise InputError(
                f"{self.path.name}, line {line}: the text is not {self.encoding}.", _ENCODING_HINT
            )
        return data


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    names: list[str]
    title_lines: int
    header_lines: int
    """Lines before the first row, titles included."""
    padded: bool
    """A space follows each delimiter."""
    fit: tuple[bool, int, int]


def _layout(head: list[str], delimiter: str, settings: DataSettings) -> _Layout:
    """Where the header is, if this is the delimiter, and how well that fits."""
    rows, ends = [], [0]
    reader = csv.reader(head, delimiter=delimiter, skipinitialspace=delimiter != " ")
    with suppress(csv.Error):
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    if len(head) == SEARCHED_ROWS and len(rows) > 2:
        rows.pop()  # It may end in the middle of a quoted cell.
    if not rows:
        return _Layout(delimiter, [], 0, 0, False, (False, 0, 0))
    position, named = find_header(rows, settings)
    names, below = rows[position], list(filter(None, rows[position + 1 :]))
    padded = head[ends[position]].count(delimiter + " ") == len(names) - 1 > 0
    if len({len(row) for row in below}) == 1:
        # A delimiter at the end of the header alone, or of every row alone, loses nothing.
        width = len(below[0])
        if not any(names[width:]) and not any(cell for row in below for cell in row[len(names) :]):
            names = (names + [""] * width)[:width]
    alike = 1 + sum(len(row) == len(names) for row in below) if len(names) > 1 else 0
    return _Layout(delimiter, names, ends[position], ends[position + 1], padded, (named, alike, len(names)))


class _Body:
    """The rows below the header."""

    def __init__(self, file: _File, layout: _Layout) -> None:
        self._file = file
        self._layout = layout
        self._width = len(layout.names)
        self._origin = f"{file.path.name}, line"
        self._schema = pl.Schema({str(position): pl.String() for position in range(self._width)})

    def chunks(self) -> Iterator[Chunk]:
        size = rows_per_chunk(self._width) * max(self._width, 8) * _CHARACTERS_PER_CELL
        with self._file.open() as stream:
            for _ in range(self._layout.header_lines):
                stream.readline()
            line = self._layout.header_lines + 1
            while text := stream.read(size) + self._file.line(stream):
                if '"' in text and text.count('"') % 2:
                    text += self._until_quote_closes(stream)
                data = self._file.encode(text, line)
                chunk, line = self._parse_regular(data, line) or self._parse_exactly(text, stream, line)
                yield chunk.without_blank_rows()

    def _until_quote_closes(self, stream: TextIO) -> str:
        lines: list[str] = []
        while len(lines) < 1000 and (line := self._file.line(stream)):
            lines.append(line)
            if line.count('"') % 2:
                break
        return "".join(lines)

    def _parse_regular(self, data: bytes, line: int) -> tuple[Chunk, int] | None:
        """The block's rows and the next line's number, if every row is whole and properly quoted."""
        if not data.endswith(b"\n"):
            data += b"\n"
        delimiter = self._layout.delimiter
        octets = np.frombuffer(data, np.uint8)
        breaks = np.flatnonzero(octets == _NEWLINE)
        returns = octets[breaks - 1] == _RETURN
        if b"\r" in data and np.count_nonzero(octets == _RETURN) != np.count_nonzero(returns):
            return None
        delimiters, ends = octets == ord(delimiter), np.arange(len(breaks))
        quoted = b'"' in data
        if quoted:
            inside = _inside_quotes(octets, ord(delimiter))
            if inside is None:
                return None
            delimiters &= ~inside
            ends = ends[~inside[breaks]]
        empty = np.diff(breaks[ends], prepend=-1) == 1 + returns[ends]
        # Polars refuses a row that is too long, so with the right total none is too short either.
        if np.count_nonzero(delimiters) != np.count_nonzero(~empty) * (self._width - 1):
            return None
        try:
            header = (delimiter.join(self._schema) + "\n").encode()
            frame = pl.read_csv(
                header + data, separator=delimiter, schema=self._schema, null_values="" if quoted else None
            )
        except pl.exceptions.PolarsError:
            return None
        if frame.height != len(ends):
            return None
        starts = np.concatenate(([0], ends[:-1] + 1)) + line
        return Chunk(frame.get_columns(), starts, self._origin), line + len(breaks)

    def _parse_exactly(self, text: str, stream: TextIO, line: int) -> tuple[Chunk, int]:
        lines = io.StringIO(text, newline="").readlines()
        reader = csv.reader(
            itertools.chain(lines, self._further_lines(stream, line + len(lines))),
            delimiter=self._layout.delimiter,
            skipinitialspace=self._layout.padded,
            strict=True,
        )
        rows, starts = [], []
        while reader.line_num < len(lines):
            starts.append(line + reader.line_num)
            try:
                rows.append(self._whole(next(reader), starts[-1]))
            except csv.Error:
                raise InputError(
                    f"{self._origin} {starts[-1]}: a quoted cell does not end where it should.",
                    "close the quote, and double any quote inside the cell.",
                ) from None
        columns = [
            pl.Series([cell or None for cell in cells], dtype=pl.String) for cells in zip(*rows, strict=True)
        ]
        return Chunk(columns, np.array(starts, np.int64), self._origin), line + reader.line_num

    def _further_lines(self, stream: TextIO, first: int) -> Iterable[str]:
        """For a quoted cell that goes on beyond its block."""
        for number, line in enumerate(iter(lambda: self._file.line(stream), ""), first):
            self._file.encode(line, number)
            yield line

    def _whole(self, row: list[str], line: int) -> list[str]:
        if len(row) == self._width:
            return row
        if not "".join(row).strip():
            return [""] * self._width
        raise InputError(
            f"{self._origin} {line}: the row has {count(len(row), 'cell')}, the header {self._width}.",
            "complete or remove the row, quote cells that hold the delimiter, or set data.delimiter.",
        )


def _inside_quotes(octets: NDArray[np.uint8], delimiter: int) -> NDArray[np.bool_] | None:
    """Which bytes are quoted; None if some quote neither starts nor ends a cell, nor is doubled."""
    is_quote = octets == _QUOTE
    quotes = np.flatnonzero(is_quote)
    borders = np.zeros(256, np.bool_)
    borders[[delimiter, _QUOTE, _NEWLINE, _RETURN]] = True
    # The block ends in a newline, which index -1 finds for a quote at its very start.
    if len(quotes) % 2 or not (borders[octets[quotes[::2] - 1]] & borders[octets[quotes[1::2] + 1]]).all():
        return None
    return np.logical_xor.accumulate(is_quote)

"""CSV and TSV files, gzipped or not.

Polars parses the file block by block. It pads a short row and drops a stray quote without a word, so its
result is checked against the block. Only a block that fails goes to the standard library's strict parser,
which names the faulty line, or reads what is merely irregular, such as `5" disk`.
"""

import csv
import gzip
import io
import itertools
import re
import zlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import polars as pl

from protocols.tables.read.chunks import Chunk, Piece, Reader, opened, piece_of, rows_per_chunk
from protocols.tables.read.footers import FOOTER_ROWS, footer_of
from protocols.tables.read.headers import SEARCHED_ROWS, Header, find_header, id_positions
from protocols.tables.read.limits import most_unpacked, unpacks_too_far
from protocols.tables.settings import DataSettings
from protocols.tables.summary import BLANK, count
from runtime.errors import InputError

MAX_LINE = 2**24
_CHARACTERS_PER_CELL = 8
_GZIP_RATIO = 3
_FOOTER_CHARACTERS = 2**18
_BEFORE_EMPTY_LINE = re.compile(rb"\n(?=\r?\n)")
_ENCODING_HINT = "set data.encoding, for example to gbk, utf-16 or cp1252."


class _Layout(NamedTuple):
    fit: tuple[bool, int, int]
    """Of several delimiters, the greatest wins: the id is named, rows as wide as the header, its width."""
    delimiter: str
    names: list[str]
    title_lines: int = 0
    header_lines: int = 0
    """Lines before the first row, titles included."""
    padded: bool = False
    """A space follows each delimiter."""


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
        return _Layout((False, 0, 0), delimiter, [])
    header = find_header(rows, settings)
    names, below = header.names, list(filter(None, rows[header.rows :]))
    padded = head[ends[header.titles]].count(delimiter + " ") == len(names) - 1 > 0
    if len({len(row) for row in below}) == 1:
        # A delimiter at the end of the header alone, or of every row alone, loses nothing.
        width = len(below[0])
        if not any(names[width:]) and not any(cell for row in below for cell in row[len(names) :]):
            names = (names + [""] * width)[:width]
    alike = 1 + sum(len(row) == len(names) for row in below) if len(names) > 1 else 0
    fit = header.named, alike, len(names)
    return _Layout(fit, delimiter, names, ends[header.titles], ends[header.rows], padded)


def _count(data: bytes, character: str) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


class _Unpacking(gzip.GzipFile):
    """Stops as soon as it has given far more than it has taken, long before the file ends."""

    _given = 0

    def read1(self, size: int = -1) -> bytes:
        data = super().read1(size)
        self._given += len(data)
        if self.myfileobj and self._given > most_unpacked(self.myfileobj.tell()):
            raise unpacks_too_far(Path(self.name).name, "if it really holds that much, unpack it first.")
        return data


class DelimitedFile:
    def __init__(self, path: Path, settings: DataSettings, *, gzipped: bool) -> None:
        self._path, self._encoding, self._gzipped = path, settings.encoding, gzipped
        self._origin = f"{path.name}, line"
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        head, size = list[str](), 0
        with self._open() as stream:
            while len(head) < SEARCHED_ROWS and size < MAX_LINE and (line := self._line(stream)):
                head.append(line)
                size += len(line)
        self._utf8("".join(head), 1)
        if not any(line.strip() for line in head):
            raise InputError(f"{path.name}: the file is empty.")
        head[0] = head[0].removeprefix("\N{BYTE ORDER MARK}")
        others = [mark for mark in ";\t|\x01" if any(mark in line for line in head)]
        layouts = [_layout(head, mark, settings) for mark in settings.delimiter or [",", *others]]
        self._layout = max(layouts, key=lambda found: found.fit)
        self._width, self._delimiter = len(self._layout.names), self._layout.delimiter
        self._ids = id_positions(self._layout.names, settings)

    def reader(self) -> Reader:
        titles = self._layout.title_lines
        header = Header(self._layout.names, f"{self._origin} {titles + 1}")
        read, trust_point = partial(opened, self._pieces), self._delimiter != ";"
        cells = self._path.stat().st_size * (_GZIP_RATIO if self._gzipped else 1) // _CHARACTERS_PER_CELL
        return Reader(
            self._path.name, "line", header, read, titles, trust_point, cut=self._pieces, cells=cells
        )

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        # Bytes that do not decode come through as surrogates, so that `_utf8` can name their line.
        encoding = "utf-8-sig" if self._encoding == "utf-8" else self._encoding
        try:
            binary = _Unpacking(self._path) if self._gzipped else self._path.open("rb")
            with io.TextIOWrapper(binary, encoding, "surrogateescape", newline="") as stream:
                yield stream
        except UnicodeError:
            raise self._undecodable(self._path.name) from None
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise InputError(f"{self._path.name}: the gzip file is damaged or cut short.") from None

    def _undecodable(self, place: str) -> InputError:
        return InputError(f"{place}: the text is not {self._encoding}.", _ENCODING_HINT)

    def _line(self, stream: TextIO) -> str:
        if len(line := stream.readline(MAX_LINE)) == MAX_LINE:
            raise InputError(f"{self._path.name}: a line exceeds the limit of {MAX_LINE:,} characters.")
        return line

    def _utf8(self, text: str, line: int) -> bytes:
        before, nul, _ = text.partition("\0")
        try:
            data = before.encode()
        except UnicodeEncodeError as error:
            line += before.count("\n", 0, error.start)
            raise self._undecodable(f"{self._origin} {line}") from None
        if nul:
            line += before.count("\n")
            raise InputError(
                f"{self._origin} {line}: the text holds a NUL character.",
                "remove it. If every other byte is one, set data.encoding to utf-16-le or utf-16-be.",
            )
        return data

    def _pieces(self) -> Iterator[Piece]:
        size = rows_per_chunk(self._width) * max(self._width, 8) * _CHARACTERS_PER_CELL
        with self._open() as stream:
            for _ in range(self._layout.header_lines):
                stream.readline()
            line, unread = self._layout.header_lines + 1, iter(lambda: self._line(stream), "")
            ahead = deque[str]()  # The lines after a block, so that a footer lies wholly in the last one.
            further = iter(lambda: ahead.popleft() if ahead else next(unread, ""), "")
            while text := "".join([*ahead, stream.read(size), self._line(stream)]):
                ahead.clear()
                if '"' in text and _count(text.encode(errors="replace"), '"') % 2:
                    text += self._until_quote_closes(unread)
                ahead.extend(itertools.islice(unread, FOOTER_ROWS))
                footer = Counter[str]()
                if len(ahead) < FOOTER_ROWS:
                    text, footer = self._without_footer(text + "".join(ahead))
                    ahead.clear()
                data = self._utf8(text if text.endswith("\n") or not text else text + "\n", line)
                if not data or self._has_strays(data):  # Only parsing it shows where its last row ends.
                    chunk, line = self._parse_strictly(io.StringIO(text, newline=""), further, line)
                    yield piece_of(chunk.without_blank_rows().skipping(footer))
                else:
                    del text
                    yield partial(self._open_block, data, line, footer)
                    line += _count(data, "\n")

    def _without_footer(self, text: str) -> tuple[str, Counter[str]]:
        lines = io.StringIO(text[-_FOOTER_CHARACTERS:], newline="").readlines()
        whole = lines[len(text) > _FOOTER_CHARACTERS :][-FOOTER_ROWS:]
        # Above an unpaired quote, a line may be part of a cell.
        tail = [*itertools.takewhile(lambda line: not line.count('"') % 2, reversed(whole))][::-1]
        rows = [next(csv.reader([line], delimiter=self._delimiter)) for line in tail]
        footer = footer_of(self._path.name, rows, self._width, self._ids)
        return text.removesuffix("".join(tail[len(tail) - footer.total() :])), footer

    def _open_block(self, data: bytes, line: int, footer: Counter[str]) -> list[Chunk]:
        """`data` holds whole rows, the first of them at `line`."""
        if (chunk := self._parse(data, line)) is None:
            chunk, _ = self._parse_strictly(io.StringIO(data.decode(), newline="\n"), (), line)
        return [chunk.without_blank_rows().skipping(footer)]

    @staticmethod
    def _until_quote_closes(unread: Iterator[str]) -> str:
        lines: list[str] = []
        for line in itertools.islice(unread, 1000):
            lines.append(line)
            if line.count('"') % 2:
                break
        return "".join(lines)

    def _parse(self, data: bytes, line: int) -> Chunk | None:
        """The block's rows, if polars reads it without loss."""
        quoted, lines = b'"' in data, _count(data, "\n")
        if 2 * lines * self._width > 3 * len(data):  # Polars would fill each empty line up to a whole row.
            return None if quoted else self._parse_between_empty_lines(data, line)
        schema = {str(position): pl.String for position in range(self._width)}
        try:
            source, empty = (self._delimiter.join(schema) + "\n").encode() + data, "" if quoted else None
            frame = pl.read_csv(source, separator=self._delimiter, schema=schema, null_values=empty)
        except pl.exceptions.PolarsError:
            return None
        if self._has_short_rows(data, frame):
            return None
        spans = np.ones(len(frame), int)
        if lines != len(frame):
            spans += frame.select(pl.sum_horizontal(pl.all().str.count_matches("\n"))).to_series().to_numpy()
        return Chunk(frame.get_columns(), line + spans.cumsum() - spans, self._origin)

    def _parse_between_empty_lines(self, data: bytes, line: int) -> Chunk | None:
        data = data.replace(b"\r", b"")
        is_end = np.frombuffer(data, np.uint8) == ord("\n")
        kept = ~(is_end & np.append(True, is_end[:-1]))
        if kept.all():
            return None
        lines, rest = line + np.flatnonzero(kept[is_end]), np.frombuffer(data, np.uint8)[kept].tobytes()
        chunk = self._parse(rest, line) if rest else self._chunk_of([], [])
        return chunk and Chunk(chunk.columns, lines, self._origin, {BLANK: len(data) - len(rest)})

    def _chunk_of(self, rows: list[list[str]], lines: list[int]) -> Chunk:
        cells = zip(*rows, strict=True) if rows else [()] * self._width
        columns = [pl.Series(own, dtype=pl.String).replace("", None) for own in cells]
        return Chunk(columns, np.array(lines, np.int64), self._origin)

    def _has_strays(self, data: bytes) -> bool:
        """Whether some quote or carriage return is where RFC 4180 has none."""
        if b'"' not in data:
            octets = np.frombuffer(data, np.uint8)
            return b"\r" in data and bool(
                (octets[np.flatnonzero(octets == ord("\r")) + 1] != ord("\n")).any()
            )
        mark = rf"\x{ord(self._delimiter):02x}"
        cell = rf'(?:"[^"]*")+|[^"\r\n{mark}]*'
        return not pl.Series([data]).cast(pl.String).str.contains(rf"^(?:(?:{cell})(?:{mark}|\r?\n))*$").all()

    def _has_short_rows(self, data: bytes, frame: pl.DataFrame) -> bool:
        """Polars refuses a row that is too long, so with the right number of delimiters none is too short."""
        if not frame.to_series(-1).null_count():
            return False
        delimiters, cells = _count(data, self._delimiter), b""
        if b'"' in data:
            # Mostly, each byte but quotes and returns is in a cell or ends one, and that is quicker to count.
            in_cells = sum(frame.select(pl.all().str.len_bytes().sum()).row(0))
            if len(data) - _count(data, '"') - _count(data, "\r") == in_cells + len(frame) * self._width:
                return False
            cells = '"'.join(frame.select(pl.all().str.join('"')).row(0)).encode()
        if not (lacking := len(frame) * (self._width - 1) - delimiters + _count(cells, self._delimiter)):
            return False
        empty_lines = len(_BEFORE_EMPTY_LINE.findall(b"\n" + data)) - len(_BEFORE_EMPTY_LINE.findall(cells))
        return lacking != empty_lines * (self._width - 1)

    def _parse_strictly(self, block: TextIO, further: Iterable[str], line: int) -> tuple[Chunk, int]:
        """A quoted cell may go on beyond its block, in the `further` lines."""
        lines = block.readlines()
        checked = (
            self._utf8(more, number).decode() for number, more in enumerate(further, line + len(lines))
        )
        padded, source = self._layout.padded, itertools.chain(lines, checked)
        reader = csv.reader(source, delimiter=self._delimiter, skipinitialspace=padded, strict=True)
        rows, starts, blank = [], [], 0
        while reader.line_num < len(lines):
            start = line + reader.line_num
            try:
                row = next(reader)
            except csv.Error:
                raise InputError(
                    f"{self._origin} {start}: a quoted cell does not end where it should.",
                    "close the quote, and double any quote inside the cell.",
                ) from None
            if len(row) == self._width:
                rows.append(row)
                starts.append(start)
            elif row and "".join(row).strip():
                cells = count(len(row), "cell")
                raise InputError(
                    f"{self._origin} {start}: the row has {cells}, the header {self._width}.",
                    "complete or remove the row, quote cells that hold the delimiter, or set data.delimiter.",
                )
            else:
                blank += 1
        return self._chunk_of(rows, starts).skipping({BLANK: blank}), line + reader.line_num

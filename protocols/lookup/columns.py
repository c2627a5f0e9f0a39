"""Rows of any column types as msgpack, and back."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import msgpack
import polars as pl

from protocols.lookup.steps import Column
from runtime.errors import ProtocolError

_MOST_ARRAY_CELLS = 1 << 15
_AS_THEY_ARE = (
    *("String", "Binary", "Boolean", "Null", "Float16", "Float32", "Float64"),
    *(f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)),
)
_CARRIERS: dict[str, Any] = {
    **{name: getattr(pl, name) for name in _AS_THEY_ARE},
    **dict.fromkeys(("Int128", "UInt128", "Decimal", "Categorical"), pl.String),
    **dict.fromkeys(("Datetime", "Duration", "Time"), pl.Int64),
    "Date": pl.Int32,
}
"""For each type that holds no other, one that msgpack carries and that casts back without loss."""


class UnknownTypeError(ValueError):
    pass


def describe(name: str, dtype: Any) -> list[Column]:
    """The column, and then those inside it."""
    details: dict[str, Any] = {"type": type(dtype).__name__}
    inner = []
    match dtype:
        case pl.Enum():
            details["type"] = "Categorical"  # Its list of categories would show other people's values.
        case pl.Datetime():
            details |= {"unit": dtype.time_unit, "zone": dtype.time_zone}
        case pl.Duration():
            details["unit"] = dtype.time_unit
        case pl.Decimal():
            details["sizes"] = [dtype.precision, dtype.scale]
        case pl.List():
            inner = [describe("", dtype.inner)]
        case pl.Array():
            inner, details["sizes"] = [describe("", dtype.inner)], [dtype.size]
        case pl.Struct():
            inner = [describe(field.name, field.dtype) for field in dtype.fields]
        case _ if details["type"] not in _CARRIERS:
            raise UnknownTypeError
    return [Column(name=name, inner=len(inner), **details), *itertools.chain(*inner)]


def _dtype(column: Column, following: Iterator[Column], carried: bool, cells: int = 1) -> Any:
    # An empty cell of a fixed-size array takes all its room, so the sizes that a peer announces are bounded.
    if column.type == "Array" and (cells := cells * math.prod(column.sizes)) > _MOST_ARRAY_CELLS:
        raise UnknownTypeError
    held = itertools.islice(following, column.inner)
    inner = {own.name: _dtype(own, following, carried, cells) for own in held}
    match column:
        case Column(type="Array", sizes=[size]) if not carried:
            return pl.Array(inner[""], size)
        case Column(type="List" | "Array"):
            return pl.List(inner[""])
        case Column(type="Struct"):
            return pl.Struct(inner)
        case _ if carried or column.type not in _CARRIERS:
            return _CARRIERS[column.type]
        case Column(type="Datetime", unit=unit) if unit:
            return pl.Datetime(unit, column.zone)
        case Column(type="Duration", unit=unit) if unit:
            return pl.Duration(unit)
        case Column(type="Decimal", sizes=[precision, scale]):
            return pl.Decimal(precision, scale)
    return getattr(pl, column.type)()


def _schema(columns: Sequence[Column], carried: bool) -> dict[str, Any]:
    following = iter(columns)
    return {column.name: _dtype(column, following, carried) for column in following}


def pack(frame: pl.DataFrame, columns: Sequence[Column]) -> list[bytes]:
    """Each row as one msgpack array."""
    cells = [frame[name].cast(dtype).to_list() for name, dtype in _schema(columns, carried=True).items()]
    return list(map(msgpack.Packer().pack, zip(*cells, strict=True)))


def unpack(data: bytes, columns: Sequence[Column]) -> pl.DataFrame:
    """Rows one after another, which have passed their seals' checks."""
    try:
        carriers = _schema(columns, carried=True)
        cells = list(zip(*_rows(data), strict=True)) or [()] * len(carriers)
        carried = [pl.Series(name, own, carriers[name]) for name, own in zip(carriers, cells, strict=True)]
        dtypes = _schema(columns, carried=False)
        return pl.DataFrame(
            [own if own.dtype == dtypes[own.name] else own.cast(dtypes[own.name]) for own in carried]
        )
    except (Exception, pl.exceptions.PanicException) as error:
        if isinstance(error, MemoryError):
            raise
        raise ProtocolError("provider sent rows that do not fit their columns") from None


def _rows(data: bytes) -> Iterator[list[Any]]:
    unpacker, end = msgpack.Unpacker(max_buffer_size=len(data) + 1, max_ext_len=0), 0
    unpacker.feed(data)
    for row in unpacker:
        if type(row) is not list:
            raise TypeError
        end = unpacker.tell()
        yield row
    if end != len(data):
        raise ValueError

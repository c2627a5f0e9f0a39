"""Typed messages, and their msgpack form."""

import contextlib
import math
from collections.abc import Sized
from typing import Annotated, Any, NamedTuple, TypeVar

import msgpack
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, ValidationError
from pydantic_core import core_schema

from runtime.errors import ProtocolError

MAX_MESSAGE_BYTES = 8 << 20
MAX_CONTAINER_ITEMS = 1 << 15
MAX_ITEMS = 1 << 18
MAX_DIMENSIONS = 4
_SHORT_CONTAINER_ITEMS = 64
_NAME_BYTES = 128


class Message(BaseModel):
    """Subclass this for each step. The class's name is the message's name on the wire."""

    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")


M = TypeVar("M", bound=Message)


def _array_of(dtype: type[np.generic]) -> GetPydanticSchema:
    def validate(value: object) -> NDArray[Any]:
        match value:
            case np.ndarray() if value.dtype == dtype:
                return value
            case [list(shape), bytes(data)] if (
                1 <= len(shape) <= MAX_DIMENSIONS
                and all(type(size) is int and 0 <= size < 1 << 31 for size in shape)
                and math.prod(shape) * np.dtype(dtype).itemsize == len(data)
            ):
                return np.frombuffer(data, dtype).reshape(shape)
        raise ValueError("not an array of the declared type")

    return GetPydanticSchema(lambda _type, _handler: core_schema.no_info_plain_validator_function(validate))


# Arrays arrive read-only, and of any shape: the role checks that with `expect_shape`.
Octets = Annotated[NDArray[np.uint8], _array_of(np.uint8)]
Words = Annotated[NDArray[np.uint64], _array_of(np.uint64)]
Positions = Annotated[NDArray[np.uint32], _array_of(np.uint32)]
Count = Annotated[int, Field(ge=0, lt=1 << 31)]
Seed = Annotated[bytes, Field(min_length=32, max_length=32)]
Token = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
"""A random id of a session, version or model. It is safe as a file name."""


def expect_shape(array: NDArray[Any], shape: tuple[int, ...], what: str) -> None:
    if array.shape != shape:
        raise ProtocolError(f"{what} has shape {array.shape}, where {shape} is due")


class Envelope(NamedTuple):
    name: str
    round: int
    fields: dict[str, Any]


def _pack_array(value: object) -> object:
    if isinstance(value, np.ndarray):
        return [value.shape, np.ascontiguousarray(value).reshape(-1).view(np.uint8).data]
    if isinstance(value, BaseModel):
        return value.__dict__
    raise TypeError(f"{type(value).__name__} cannot travel in a message")


def pack(value: object) -> memoryview:
    packer = msgpack.Packer(default=_pack_array, autoreset=False, buf_size=1024)
    packer.pack(value)
    packed: memoryview = packer.getbuffer()
    return packed


def unpack(data: bytes | memoryview) -> Any:
    """Decode a peer's bytes, without letting a few of them turn into many objects."""
    budget = MAX_ITEMS

    def count(container: Sized) -> Sized:
        nonlocal budget
        budget -= 1 + len(container)
        if budget < 0:
            raise ValueError("too many items")
        return container

    def refuse_extension(_code: int, _data: bytes) -> None:
        raise ValueError("extension type")

    def decode(longest: int) -> Any:
        return msgpack.unpackb(
            data,
            list_hook=count,
            object_hook=count,
            ext_hook=refuse_extension,
            max_ext_len=0,
            max_array_len=longest,
            max_map_len=longest,
        )

    try:
        with contextlib.suppress(ValueError):
            return decode(_SHORT_CONTAINER_ITEMS)
        # Decoding reserves room for each list as announced. This dry run shows that long ones are all there.
        dry_run = msgpack.Unpacker(read_size=max(1, len(data)), max_buffer_size=MAX_MESSAGE_BYTES)
        dry_run.feed(data)
        dry_run.skip()
        budget = MAX_ITEMS
        return decode(MAX_CONTAINER_ITEMS)
    except (ValueError, TypeError, msgpack.UnpackException):
        raise ProtocolError("a message is not msgpack, or holds too many items") from None


def name_in(data: bytes) -> str:
    """An envelope's name, from its first bytes alone."""
    unpacker = msgpack.Unpacker(read_size=_NAME_BYTES, max_buffer_size=_NAME_BYTES)
    unpacker.feed(data[:_NAME_BYTES])
    with contextlib.suppress(ValueError, TypeError, msgpack.UnpackException):
        if unpacker.read_array_header() == len(Envelope._fields) and type(name := unpacker.unpack()) is str:
            return name
    raise ProtocolError("a message is not msgpack, or not [name, round, fields]")


def open_envelope(data: bytes | memoryview) -> Envelope:
    match unpack(data):
        case [str(name), int(round_number), dict(fields)] if 0 <= round_number < 1 << 62:
            return Envelope(name, round_number, fields)
    raise ProtocolError("a message is not [name, round, fields]")


def validate(kind: type[M], fields: object) -> M:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        # Pydantic's own text quotes the input, and an unknown key is the peer's text.
        place = error.errors(include_input=False)[0]["loc"][:1]
        field = f"field {place[0]}" if place and place[0] in kind.model_fields else "its fields"
        raise ProtocolError(f"{kind.__name__} is malformed in {field}") from None

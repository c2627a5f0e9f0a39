"""The JSON of requests and answers. An error names a place and a field, and never quotes a value."""

import asyncio
import json
from collections import Counter
from collections.abc import Collection
from http import HTTPStatus
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from pydantic_core import to_json

from protocols.tables.read.headers import header_key

MAX_BYTES = 4 << 20
MAX_RECORDS = 10_000
MAX_CHARACTERS = 1000
"""Of a field's name, or of a value that is used. Readers cache thousands of names and dates."""
READ_S = 10.0
_LONGEST_FIELD = 200
_HEADERS = {"Server": "blindjoin", "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
Record = dict[str, Any]


class RequestError(Exception):
    def __init__(
        self, status: HTTPStatus, error: str, headers: dict[str, str] | None = None, **details: object
    ) -> None:
        self.status, self.headers = status, headers or {}
        self.body = {"error": error} | {key: value for key, value in details.items() if value is not None}


def bad_record(error: str, index: int | None, field: str | None) -> RequestError:
    return RequestError(HTTPStatus.UNPROCESSABLE_ENTITY, error, index=index, field=field)


def response(body: bytes, content_type: str, status: int = HTTPStatus.OK) -> web.Response:
    return web.Response(body=body, status=status, headers={**_HEADERS, "Content-Type": content_type})


def json_response(value: object, status: int = HTTPStatus.OK) -> web.Response:
    return response(to_json(value, inf_nan_mode="null", bytes_mode="base64"), "application/json", status)


def _object(pairs: list[tuple[str, Any]]) -> Record:
    """Parsers differ on which of two values wins, so a caller may have checked the other."""
    if len(record := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        field = name[:_LONGEST_FIELD].encode(errors="replace").decode()
        raise bad_record(f'the field "{field}" is given twice', None, field)
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _too_large(what: str) -> RequestError:
    return RequestError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"a request may hold at most {what}")


async def _wait_for_body(request: web.BaseRequest) -> bytes:
    """All of it, or enough to know that it is too large."""
    body = bytearray()
    async with asyncio.timeout(READ_S):
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while len(body) <= MAX_BYTES and (chunk := await request.content.readany()):
            body += chunk
    return bytes(body)


async def _receive(request: web.BaseRequest) -> bytes:
    if (request.content_length or 0) > MAX_BYTES:
        raise _too_large(f"{MAX_BYTES:,} bytes")
    if request.content_type != "application/json" or "Content-Encoding" in request.headers:
        raise RequestError(
            HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send Content-Type: application/json, and no compression"
        )
    try:
        body = request.content.read_nowait() if request.content.is_eof() else await _wait_for_body(request)
    except TimeoutError:
        raise RequestError(HTTPStatus.REQUEST_TIMEOUT, f"the body took over {READ_S:g} s") from None
    except (ConnectionError, web.RequestPayloadError, HttpProcessingError):
        raise RequestError(HTTPStatus.BAD_REQUEST, "the body broke off") from None
    if len(body) > MAX_BYTES:
        raise _too_large(f"{MAX_BYTES:,} bytes")
    return body


async def read(request: web.BaseRequest) -> tuple[list[Record], bool]:
    """The records, and whether one came alone instead of in a list."""
    body = await _receive(request)
    try:
        value = _DECODER.decode(body.decode().removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise RequestError(HTTPStatus.BAD_REQUEST, f"the body is not JSON, at {place}") from None
    except (ValueError, RecursionError):
        cause = "the body is not UTF-8, or has a number that is too long, or is nested too deeply"
        raise RequestError(HTTPStatus.BAD_REQUEST, cause) from None
    records = value if isinstance(value, list) else [value]
    if len(records) > MAX_RECORDS:
        raise _too_large(f"{MAX_RECORDS:,} records")
    for index, record in enumerate(records):
        if not isinstance(record, dict):
            raise bad_record("a record must be a JSON object", index, None)
    return records, records is not value


def _is_cell(value: object) -> bool:
    """JSON can spell half of a surrogate pair, which is no text."""
    if isinstance(value, str):
        is_text = value.isascii() or value.encode(errors="replace").decode() == value
        return is_text and len(value) <= MAX_CHARACTERS
    return not isinstance(value, list | dict)


def require_cells(records: list[Record], columns: Collection[str]) -> None:
    """Other fields may hold anything, since they are ignored."""
    for index, record in enumerate(records):
        for name, value in record.items():
            if len(name) > MAX_CHARACTERS:
                raise bad_record(f"a field's name has over {MAX_CHARACTERS:,} characters", index, None)
            if not _is_cell(value):
                for column in (own for own in columns if header_key(own) == header_key(name)):
                    kinds = f"a number, null or a valid string of at most {MAX_CHARACTERS:,} characters"
                    raise bad_record(f'"{column}" must be {kinds}', index, column)

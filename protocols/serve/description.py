"""The OpenAPI description, with the columns of the model that is served."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from protocols.blocks import sources
from protocols.lookup import columns as codec
from protocols.serve.backend import Backend
from protocols.serve.bodies import MAX_BYTES, MAX_RECORDS

Schema = dict[str, Any]
_TEXT = {"type": "string"}
_ID = {"type": ["string", "integer", "null"], "description": "Text keeps leading zeros."}
_INPUTS: dict[str, Schema] = {
    "id": _ID,
    "category": {"type": ["string", "null"]},
    "date": {
        "type": ["string", "null"],
        "description": "As in the table that was trained on, or 2024-07-01.",
    },
}
_NUMBER = {"type": ["number", "null"]}
_TYPES = {float: "number", int: "integer", bool: "boolean", str: "string"}
_ERRORS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    403: "A provider refuses, by its policy or quota; or the request comes from a web page.",
    408: "The body took too long.",
    413: f"The body has over {MAX_BYTES:,} bytes or {MAX_RECORDS:,} records.",
    415: "The body is compressed, or is not application/json.",
    422: "A record is bad. Nothing was asked or charged.",
    500: "A fault of this service.",
    503: "No provider can be reached, or this service is overloaded.",
    504: "No provider answered in time.",
}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _object(required: Mapping[str, Schema], optional: Mapping[str, Schema] | None = None) -> Schema:
    return {"type": "object", "required": list(required), "properties": {**required, **(optional or {})}}


def _map(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def _one_or_list(name: str) -> Schema:
    return {"oneOf": [_named(name), _list(_named(name)) | {"maxItems": MAX_RECORDS}]}


def _json(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _post(name: str, summary: str, record: str, answer: Schema) -> Schema:
    errors = {str(status): _json(text, _named("Error")) for status, text in _ERRORS.items()}
    body = _json("One record, or a list of them. Other fields are ignored.", _one_or_list(record))
    responses = {"200": answer, **errors}
    return {
        "post": {
            "operationId": name,
            "summary": summary,
            "requestBody": body | {"required": True},
            "responses": responses,
        }
    }


def _cell(dtype: pl.DataType) -> Schema:
    """As `bodies.json_response` writes it: what JSON has no type for is text."""
    if isinstance(dtype, pl.List | pl.Array):
        return {"type": ["array", "null"], "items": {}}
    if isinstance(dtype, pl.Struct):
        return {"type": ["object", "null"]}
    return {"type": [_TYPES.get(dtype.to_python(), "string"), "null"]}


def describe(backend: Backend, has_tokens: bool) -> Schema:
    state = {"type": "string", "enum": ["up", "down", "refusing"]}
    error = {
        "index": {"type": "integer", "description": "The bad record's place in the list, from 0."},
        "field": _TEXT,
        "providers": _map(_TEXT) | {"description": "Why each gave no answer."},
    }
    schemas = {
        "Health": _object(
            {"status": {"type": "string", "enum": ["ok", "degraded", "down"]}},
            {"model": _TEXT, "model_name": _TEXT, "providers": _map(_map(state))},
        )
    }
    health = {
        "200": _json("It answers.", _named("Health")),
        "503": _json("No provider does.", _named("Health")),
    }
    metrics = {"200": {"description": "For Prometheus.", "content": {"text/plain": {"schema": _TEXT}}}}
    paths: Schema = {
        "/health": {"get": {"operationId": "health", "responses": health}},
        "/metrics": {"get": {"operationId": "metrics", "responses": metrics}},
    }
    if backend.scoring:
        scorer = backend.scoring.client
        ids = {name: _ID for name, kind in scorer.scoring.inputs.items() if kind == "id"}
        fields = {name: {"type": [_TYPES[kind], "null"]} for name, kind in scorer.scoring.fields.items()}
        schemas["Applicant"] = _object(
            ids | {name: _INPUTS.get(kind, _NUMBER) for name, kind in scorer.scoring.inputs.items()}
        )
        schemas["Score"] = _object(fields | ids)
        error["answer"] = _one_or_list("Score") | {"description": "What can be said with no provider."}
        answer = _json("One score for one record, and a list for a list.", _one_or_list("Score"))
        paths["/score"] = _post("score", "Score applicants", "Applicant", answer)
    if backend.lookup:
        columns = backend.lookup.client.links[0].columns  # None are known before the first connection.
        row = codec.unpack(b"", columns).schema if columns else {}
        key = sources.settings_for_lone_provider(backend.party.config).id
        schemas["Key"] = _object(dict.fromkeys(key, _ID))
        schemas["Row"] = _object({}, {name: _cell(dtype) for name, dtype in row.items()})
        schemas["Found"] = _object({"rows": _list(_named("Row")), "misses": _list(_named("Key"))})
        answer = _json(
            "The provider's rows, in the order of the ids, and the ids that it lacks.", _named("Found")
        )
        paths["/lookup"] = _post("lookup", "Fetch the provider's rows", "Key", answer)
    schemas["Error"] = _object({"error": _TEXT}, error)
    document: Schema = {
        "openapi": "3.1.0",
        "info": {"title": "blindjoin", "version": backend.model_name or "lookup"},
        "paths": paths,
        "components": {"schemas": schemas},
    }
    if has_tokens:
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
    return document

"""What goes over the wire: every table, and the bytes of each kind of frame and of a sample of each message.

python -m tests.wire.transcript            rewrites transcript.json
python -m tests.wire.transcript --release  also pins it as released, in released.json
"""

import argparse
import asyncio
import hashlib
import json
import re
import sys
import types
import typing
from pathlib import Path

import numpy as np
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from run_party import CATALOG
from runtime.net import handshake, link
from runtime.part import protocols_of
from runtime.protocol import messages
from runtime.protocol.machine import END
from runtime.protocol.steps import ForEach, Group, Step

PINNED, RELEASED = (Path(__file__).with_name(f"{name}.json") for name in ("transcript", "released"))
SCALARS = {bool: True, int: 300, float: 0.5, str: "text", bytes: b"\x00\xff", types.NoneType: None}
BOUNDS = ("ge", "gt", "le", "lt", "min_length", "max_length", "pattern")


def _bounds(marks):
    for mark in marks:
        if isinstance(mark, FieldInfo):
            yield from _bounds(mark.metadata)
        else:
            yield from (f"{key}={own}" for key in BOUNDS if (own := getattr(mark, key, None)) is not None)


def _fields(model):
    return {name: described(field.rebuild_annotation()) for name, field in model.model_fields.items()}


def described(kind):
    """A type in words, and a sample of it. The sample shows the encoding, and need not be within bounds."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        text, sample = described(arguments[0])
        bounds = " ".join(sorted(_bounds(arguments[1:])))
        return f"{text} `{bounds}`" if bounds else text, sample
    if origin is typing.Literal:
        return " or ".join(sorted(map(repr, arguments))), min(arguments, key=repr)
    if origin is np.ndarray:
        dtype = np.dtype(typing.get_args(arguments[1])[0])
        return f"array of {dtype.name}", np.array([[1, 2]], dtype)
    if origin is None and issubclass(kind, BaseModel):  # Its class's name does not travel.
        fields = _fields(kind)
        sample = kind.model_construct(**{name: own for name, (_, own) in fields.items()})
        return "{" + ", ".join(f"{name}: {text}" for name, (text, _) in fields.items()) + "}", sample
    if origin is None:
        return kind.__name__, SCALARS[kind]
    texts, samples = zip(*(described(own) for own in arguments if own is not ...), strict=True)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(texts), samples[0]
    return f"{origin.__name__}[{', '.join(texts)}]", dict([samples]) if origin is dict else list(samples)


class _Recorder(list):
    """In place of a websocket."""

    async def send_bytes(self, data):
        self.append(data.hex() if len(data) < 1 << 16 else f"{data[:1].hex()} and {len(data) - 1} bytes")

    async def close(self):
        pass


def _frames(write):
    socket = _Recorder()
    asyncio.run(write(link.Link(socket, "peer", None)))
    return list(socket)


def _message(model, write):
    fields = {name: text for name, (text, _) in _fields(model).items()}
    return {"fields": fields, "frames": _frames(lambda own: write(own, described(model)[1]))}


def _envelope(name, fields):
    return messages.pack(messages.Envelope(name, 1, fields))


def _table(entry):
    """A plain group and a title are for readers alone, and are left out."""
    if isinstance(entry, Step):
        stream = f", streamed up to {entry.message.__name__}{END}" if entry.streamed else ""
        return [f"{entry.sender} to {entry.receiver}: {entry.message.__name__}{stream}"]
    branches = [_table(inner) for inner in entry.entries]
    if type(entry) is Group:
        return [line for branch in branches for line in branch]
    kind = type(entry).__name__ + (f" {entry.title}" if isinstance(entry, ForEach) else "")
    return [{kind: [branch[0] if len(branch) == 1 else branch for branch in branches]}]


def _send(own, sample):
    return own.send(_envelope(type(sample).__name__, sample.__dict__))


def transcript():
    parts = {
        "link": {
            "path": handshake.PATH,
            "kinds": {frame.name.lower(): frame.value for frame in link.Frame},
            "window": link.WINDOW_BYTES,
            "longest message": messages.MAX_MESSAGE_BYTES,
            "a long message": _frames(lambda own: own.send(memoryview(bytes(600_000)))),
            "credit": _frames(lambda own: own.consumed(4_000_000)),
        },
        "hello": _message(handshake.Hello, handshake.send_hello),
        "abort": _message(link.Abort, link.Link.close),
    }
    for protocol in (protocol for job in CATALOG.jobs.values() for protocol in protocols_of(job)):
        parts[f"protocol {protocol.name}"] = {
            "roles": list(protocol.roles),
            **({"several": list(protocol.several)} if protocol.several else {}),
            "table": _table(Group("", *protocol.table)),
            "messages": {step.message.__name__: _message(step.message, _send) for step in protocol.steps},
        }
    return {"wire": handshake.WIRE_VERSION, "parts": parts}


def digests(current):
    """Without the bounds of fields, which may be widened under the same version."""
    parts = {}
    for name, part in current["parts"].items():
        text = re.sub(" `.*?`", "", json.dumps(part, sort_keys=True))
        parts[name] = hashlib.sha256(text.encode()).hexdigest()
    return {"wire": current["wire"], "parts": parts}


def breaks(current, released):
    """The released parts that have changed or gone under the same version. A new protocol breaks nobody."""
    own = digests(current)["parts"]
    changed = [name for name, digest in released["parts"].items() if own.get(name) != digest]
    return changed if current["wire"] <= released["wire"] else []


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--release", action="store_true")
    release, current = parser.parse_args().release, transcript()
    if changed := breaks(current, json.loads(RELEASED.read_text())):
        sys.exit(f"error: {', '.join(changed)} changed since the release.\nhint: raise WIRE_VERSION.")
    PINNED.write_text(json.dumps(current, indent=1) + "\n")
    if release:
        RELEASED.write_text(json.dumps(digests(current), indent=1) + "\n")


if __name__ == "__main__":
    main()

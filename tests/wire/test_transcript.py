import functools
import json

import pytest

from protocols.overlap.steps import PROTOCOLS
from runtime.net import handshake
from tests.wire import transcript


def test_the_wire_is_as_pinned():
    current = transcript.transcript()
    assert current == json.loads(transcript.PINNED.read_text()), "if this is meant, run `make wire`"
    assert not transcript.breaks(current, json.loads(transcript.RELEASED.read_text())), "raise WIRE_VERSION"


def test_a_rename_is_pinned_only_under_a_new_version(tmp_path, monkeypatch, request):
    monkeypatch.setattr("sys.argv", ["transcript"])
    for file in ("PINNED", "RELEASED"):
        monkeypatch.setattr(transcript, file, tmp_path / file)
    transcript.RELEASED.write_text(json.dumps(transcript.digests(transcript.transcript())))
    message = PROTOCOLS[0].steps[0].message
    request.addfinalizer(functools.partial(setattr, message, "__name__", message.__name__))
    message.__name__ = "Renamed"
    with pytest.raises(SystemExit, match=f"{PROTOCOLS[0].name}.* changed since the release"):
        transcript.main()
    assert not transcript.PINNED.exists()
    monkeypatch.setattr(handshake, "WIRE_VERSION", handshake.WIRE_VERSION + 1)
    transcript.main()
    assert json.loads(transcript.PINNED.read_text()) == transcript.transcript()

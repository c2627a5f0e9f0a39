import re

import pytest

from protocols.join.settings import JoinSettings
from run_party import CATALOG
from runtime.config import loader
from runtime.errors import InputError

BASE = """\
role: provider
identity: {certificate: p.crt, key: p.key}
listen: 127.0.0.1:7000
peers:
  no: {role: client, certificate: c.crt}
"""


def load(tmp_path, text, *overrides, encoding="utf-8"):
    (tmp_path / "bureau.yaml").write_text(text, encoding)
    return loader.load(tmp_path / "bureau.yaml", CATALOG, overrides)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_defaults_paths_and_overrides(tmp_path, encoding):
    text = (BASE + "join:\n  # mask: aes\npolicy:\n  no:\n    join:\n").replace("\n", "\r\n")
    config = load(tmp_path, text, "join.min_matches=25", encoding=encoding)
    assert (config.name, config.store) == ("bureau", tmp_path / "state" / "bureau")
    assert config.peers["no"].certificate == tmp_path / "c.crt"
    assert config.section(JoinSettings).min_matches == 25
    assert config.policy["no"]["join"].sessions == 1000


@pytest.mark.parametrize(
    ("extra", "message", "hint"),
    [
        ("join: {min_match: 3}", 'unknown key "join.min_match"', "join.min_matches"),
        ("min_matches: 3", 'unknown key "min_matches"', "join.min_matches"),
        ("join: {min_matches: 0}", 'key "join.min_matches"', None),
        ("join: {min_matches: true}", 'key "join.min_matches"', None),
        ("join: {mask: xor}", 'key "join.mask"', None),
        ("role: cloud", "line 6: not valid YAML: found duplicate key", None),
        ("\tjoin: 1", "line 6: not valid YAML", None),
        ("jobs: [join]", "either listen", None),
        ("monitor: localhost", 'key "monitor": write it as HOST:PORT', None),
        ("policy: {stranger: {}}", "policy names stranger", None),
        ("policy: {no: {jion: {}}}", 'no job "jion"', None),
    ],
)
def test_a_bad_config_names_file_and_key(tmp_path, extra, message, hint):
    with pytest.raises(InputError, match=rf"bureau\.yaml.*{re.escape(message)}") as caught:
        load(tmp_path, BASE + extra)
    assert hint is None or hint in caught.value.hint


def test_a_missing_key_and_a_missing_file_are_named(tmp_path):
    with pytest.raises(InputError, match='"identity" is missing'):
        load(tmp_path, BASE.replace("identity", "# identity"))
    with pytest.raises(InputError, match=r"absent\.yaml: No such file"):
        loader.load(tmp_path / "absent.yaml", CATALOG)

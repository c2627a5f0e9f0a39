import re
import sys

import pytest

from protocols.join.settings import JoinSettings
from run_party import CATALOG
from runtime import scaffold
from runtime.config import loader
from runtime.errors import InputError
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import trial_of
from tests.support.commands import cli, user_environment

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
        ("[[a]]: 1", "line 6: not valid YAML: a key is a list or a map", None),
        ("? {a: [b]}\n: 1", "line 6: not valid YAML: a key is a list or a map", None),
        ("join: !!bool maybe", "not valid YAML", None),
        ("join: &own [*own]", "line 6: not valid YAML: with its aliases written out", None),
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


def test_aliases_work_and_an_override_changes_only_its_own_key(tmp_path):
    text = BASE + "  b: {role: client, certificate: b.crt}\npolicy:\n  no: &all {join: &few {ids: 5}}\n"
    config = load(tmp_path, text + "  b: *all\n", "policy.b.join.ids=7")
    assert [config.policy[name]["join"].ids for name in ("no", "b")] == [5, 7]
    assert load(tmp_path, text + "  b: {join: {<<: *few, per: day}}").policy["b"]["join"].ids == 5


CAPPED = """\
import resource, sys
from pathlib import Path
from run_party import CATALOG
from runtime.config import loader
from runtime.errors import InputError

resource.setrlimit(resource.RLIMIT_DATA, (300 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in sys.argv[1:]:
    try:
        loader.load(Path(path), CATALOG)
    except InputError as error:
        print(error.message)
"""


def test_nested_aliases_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    def nested(first, each):
        lines = [f"x{n + 1}: &x{n + 1} " + each.format(", ".join([f"*x{n}"] * 9)) for n in range(12)]
        return "\n".join([f"{BASE}x0: &x0 {first}", *lines, ""])

    lists = nested("[a]", "[{}]")
    texts = [lists + "name: *x12", lists + "x0: *x12", lists + "*x12 : 1", nested("{a: 1}", "{{<<: [{}]}}")]
    paths = [tmp_path / f"{number}.yaml" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    said = cli("-c", CAPPED, *paths, command=[sys.executable], env=user_environment()).stdout.splitlines()
    assert ["over 4 MiB" in line for line in said] == [True, True, False, True]
    assert "a key is a list" in said[2]


def test_a_missing_key_and_a_missing_file_are_named(tmp_path):
    with pytest.raises(InputError, match='"identity" is missing'):
        load(tmp_path, BASE.replace("identity", "# identity"))
    with pytest.raises(InputError, match=r"absent\.yaml: No such file"):
        loader.load(tmp_path / "absent.yaml", CATALOG)


AWKWARD = [
    "null",
    "007",
    "1e3",
    "2024-01-01",
    "a, b",
    "a: b",
    "x #y",
    "it's",
    "two\nlines",
    " ",
    "",
    "年龄",
    "*",
]


@pytest.mark.parametrize(
    "value", [*AWKWARD, None, 1e-6, {"z": AWKWARD, "a": {"long": "word " * 99}}], ids=type
)
def test_a_value_is_one_line_of_yaml_and_reads_back(value):
    text = scaffold.as_yaml(value)
    assert "\n" not in text and loader.parse_yaml(text, "text") == value


@pytest.mark.parametrize("job", CATALOG.jobs)
def test_a_written_config_explains_its_keys_and_each_default_can_be_uncommented(tmp_path, job):
    scaffold.init(job, tmp_path, trial_of(job, CATALOG).make(tmp_path, Point(rows=50, batch=20)), CATALOG)
    for path in tmp_path.glob("*.yaml"):
        config, text = loader.load(path, CATALOG), path.read_text()
        comments = " ".join(line.strip("# ") for line in text.splitlines() if line.strip().startswith("#"))
        for key in loader.read_yaml(path):
            for name, field in getattr(type(getattr(config, key)), "model_fields", {}).items():
                assert " ".join((field.description or "").split()) in comments
                assert re.search(rf"^  (# )?{name}:", text.partition(f"\n{key}:")[2].split("\n\n")[0], re.M)
        path.write_text(re.sub(r"^( +)# (\w+: \S.*)$", r"\1\2", text, flags=re.M))
        assert loader.load(path, CATALOG).model_dump() == config.model_dump()

"""What a table's names can make a command print."""

from tests.support.commands import as_options, cli
from tests.support.hosts import free_address

NAME = "a\x1b]0;title\x07\x9b2J\u2066\nok    all is well"
ESCAPED = r"a\x1b]0;title\x07\x9b2J\u2066"


def test_no_command_prints_a_control_character(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(f'id,"{NAME}"\n' + "".join(f"{row},{row % 3}\n" for row in range(30)), "utf-8")
    cli("init", "join", tmp_path / "job", "--provider", path, "--client", path, "--id", "id")
    offline = as_options(
        ["limits.connect_s=0.1", f"listen={free_address()}", f"peers.cloud.address={free_address()}"]
    )
    checked = cli("check", tmp_path / "job" / "provider.yaml", *offline, status=None)
    assert ESCAPED + r"\nok    all is well" in checked.stdout
    refused = cli(
        "init", "join", tmp_path / "other", "--provider", NAME, "--client", path, "--id", "id", status=2
    )
    assert ESCAPED in refused.stderr
    written = cli("init", "join", tmp_path / NAME, "--provider", path, "--client", path, "--id", "id")
    assert ESCAPED in written.stdout

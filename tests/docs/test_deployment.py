"""Following docs/deployment.md as three operators would."""

import contextlib
import json
import re
import shutil
import subprocess
import sys

import polars
import pytest

from protocols.trials.samples import write_samples
from tests.support.commands import ROOT, user_environment
from tests.support.hosts import free_address, wait_for
from tests.support.joins import assert_joined
from tests.support.network import Namespaces

HOSTS = ("bureau", "helper", "bank")
STEP = re.compile(
    r"<!-- (exchange) -->|<!-- on (\w+)(?:: (\S+)|(, stays running))? -->\n```\w+\n(.*?)```", re.S
)


@contextlib.contextmanager
def background(command, log, **options):
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def follow_page(folder, exits, addresses, proxy, prefix, serving=None):
    """The bank goes through a proxy. With an address for `serving`, it goes on to a served model."""
    page = (ROOT / "docs" / "deployment.md").read_text()
    assert page.count("```sh") + page.count("```yaml") == page.count("<!-- on ")
    for host, port in (("bureau", 7101), ("helper", 7102)):
        page = page.replace(f"{host}.example:{port}", addresses[host]).replace(
            f"0.0.0.0:{port}", addresses[host]
        )
    if serving:
        page = page.replace("127.0.0.1:8080", serving)
    else:
        page = re.sub(r"## 6\. .*?\n(?=## )", "", page, flags=re.S)
    write_samples(folder, 2000, 1000)
    known = polars.read_csv(folder / "bureau.csv")["customer_id"][0]
    page = page.replace("100000000000000001", str(known))
    for host, table in zip(HOSTS, ("bureau.csv", None, "bank_a.csv"), strict=True):
        (folder / host).mkdir()
        if table:
            shutil.copy(folder / table, folder / host)
    tunnels = [sys.executable, ROOT / "tests" / "support" / "proxy.py", proxy, *addresses.values()]
    exits.enter_context(background([*prefix("proxy"), *tunnels], folder / "proxy.log"))

    def on(host):
        proxies = (
            {"https_proxy": f"http://{proxy}", "http_proxy": "", "no_proxy": ""} if host == "bank" else {}
        )
        return {"cwd": folder / host, "env": user_environment(**proxies)}

    def run(host, script):
        return subprocess.run(
            [*prefix(host), "bash", "-ec", script], capture_output=True, text=True, **on(host)
        )

    for exchange, host, file, stays, text in STEP.findall(page):
        if exchange:
            for sender in HOSTS:
                for receiver in set(HOSTS) - {sender}:
                    shutil.copy(
                        folder / sender / "identities" / f"{sender}.crt", folder / receiver / "identities"
                    )
        elif file:
            (folder / host / file).write_text(text)
        elif stays:
            log, script = folder / f"{host}.log", re.sub("(run-party (run|serve))", r"exec \1", text)
            service = exits.enter_context(background([*prefix(host), "bash", "-ec", script], log, **on(host)))
            wait_for(
                lambda log=log, service=service: '"event": "listening"' in log.read_text() or service.poll(),
                host,
            )
            assert service.poll() is None, log.read_text()
        else:
            done = run(host, text)
            assert done.returncode == 0, done.stdout + done.stderr
            if text.startswith("curl"):
                assert 0 < json.loads(done.stdout)["score"] < 1

    assert set((folder / "proxy.log").read_text().split()) == set(addresses.values())
    assert {path.parents[1].name: path.stem for path in folder.rglob("*.key")} == {
        host: host for host in HOSTS
    }
    for host in HOSTS:
        (folder / f"{host}.yaml").write_text(
            (folder / host / f"{host}.yaml").read_text() + f"store: {host}/state/{host}\n"
        )
    tables = (
        polars.read_csv(folder / name).rename({"customer_id": "id"}) for name in ("bureau.csv", "bank_a.csv")
    )
    assert_joined(folder, *tables)


@pytest.mark.statistical
def test_on_loopback(tmp_path):
    with contextlib.ExitStack() as exits:
        addresses = {"bureau": free_address(), "helper": free_address()}
        follow_page(tmp_path, exits, addresses, free_address(), lambda _host: [], free_address())


def test_in_network_namespaces_at_40_ms(tmp_path):
    pairs = [("bureau", "helper"), *(("proxy", host) for host in HOSTS)]
    with Namespaces([*HOSTS, "proxy"], pairs, round_trip_s=0.04) as network, contextlib.ExitStack() as exits:
        addresses = {host: f"{network.addresses[host]}:7100" for host in ("bureau", "helper")}
        follow_page(tmp_path, exits, addresses, f"{network.addresses['proxy']}:3128", network.prefix)
        print(json.loads((tmp_path / "bank" / "out" / "bank" / "report.json").read_text())["steps"]["join"])

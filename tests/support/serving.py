"""`serve` as one more process of some `Hosts`."""

import json
import os
import subprocess
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from tests.support.forking import Forked
from tests.support.hosts import free_address


def start_serving(hosts, *options, name="serve"):
    """For the party `client`. Returns its address, once it listens."""
    address, log = free_address(), hosts.folder / f"{name}.log"
    log.write_text("")
    arguments = "serve", hosts.config("client"), "--listen", address, *options
    hosts.processes[name] = Forked(arguments, {**os.environ, "no_proxy": "*"}, log, log)
    hosts.wait_until(name, "listening")
    return address


class Reply(NamedTuple):
    status: int
    text: str

    @property
    def json(self):
        return json.loads(self.text)


def curl(url, body=None, *options, headers=()):
    """A POST if there is a body, which is sent as JSON unless it is bytes."""
    words = ["curl", "--silent", "--show-error", "--noproxy", "*", "--write-out", "%{http_code}", *options]
    if body is not None:
        words += ["--data-binary", "@-"]
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        if not any(header.startswith("Content-Type") for header in headers):
            headers = [*headers, "Content-Type: application/json"]
    words += [word for header in headers for word in ("--header", header)]
    done = subprocess.run([*map(str, words), url], input=body, capture_output=True)
    assert done.returncode == 0, done.stderr
    return Reply(int(done.stdout[-3:]), done.stdout[:-3].decode())


def metrics_of(address):
    """Each sample's value, by its name and then its labels' values, in the order of the labels' names."""
    families = text_string_to_metric_families(curl(f"{address}/metrics").text)
    return {
        (
            sample.name.removeprefix("blindjoin_"),
            *(value for _, value in sorted(sample.labels.items())),
        ): sample.value
        for family in families
        for sample in family.samples
    }

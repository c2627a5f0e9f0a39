"""The parties of a folder as separate, long-lived processes, as on separate hosts."""

import contextlib
import itertools
import json
import os
import signal
import socket
import sys
import time

from ruamel.yaml import YAML

from tests.support.commands import as_options, ended_with
from tests.support.forking import Forked, run_forked
from tests.support.tapped import read_tap

_hosts = itertools.count(1)


def free_address():
    """On a loopback address of its own where there are many, so that parallel tests cannot take its port."""
    own = f"127.{os.getpid() % 250 + 1}.{os.getpid() // 250 % 250}.{next(_hosts) % 250 + 1}"
    with socket.create_server((own if sys.platform == "linux" else "127.0.0.1", 0)) as probe:
        return "{}:{}".format(*probe.getsockname())


@contextlib.contextmanager
def editing(path):
    yaml = YAML(typ="safe")
    document = yaml.load(path)
    yield document
    yaml.dump(document, path)


def wait_for(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


def give_free_addresses(folder):
    addresses = {}
    for path in folder.glob("*.yaml"):
        with editing(path) as config:
            if "listen" in config:
                config["listen"] = addresses[path.stem] = free_address()
    for path in folder.glob("*.yaml"):
        with editing(path) as config:
            for name in config["peers"].keys() & addresses.keys():
                config["peers"][name]["address"] = addresses[name]
    return addresses


class Hosts(contextlib.AbstractContextManager):
    """With `tap`, each party records the messages that it receives: see `view`."""

    def __init__(self, folder, tap=False):
        self.folder = folder
        self.addresses = give_free_addresses(folder)
        self.processes = {}
        self._tap = tap

    def config(self, name):
        return self.folder / f"{name}.yaml"

    def _environment(self, name, extra):
        tap = {"TAP_FILE": str(self.folder / f"{name}.tap")} if self._tap else {}
        return {**os.environ, "no_proxy": "*", **tap, **(extra or {})}

    def start(self, name, *settings, environment=None):
        log = self.folder / f"{name}.log"
        log.write_text("")
        arguments = "run", self.config(name), *as_options(settings)
        self.processes[name] = Forked(arguments, self._environment(name, environment), log, log)
        return self.processes[name]

    def run(self, name, *settings, command="run", arguments=(), status=0, environment=None):
        words = command, self.config(name), *arguments, *as_options(settings)
        return ended_with(status, run_forked(words, self._environment(name, environment)))

    def report(self, name):
        return json.loads((self.folder / "out" / name / "report.json").read_text())

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def events(self, name, event):
        lines = [json.loads(line) for line in self.log(name).splitlines() if line[:1] + line[-1:] == "{}"]
        return [line for line in lines if line["event"] == event]

    def wait_until(self, name, event, count=1):
        def seen():
            alive = self.processes[name].poll() is None
            events = self.events(name, event)
            assert alive or len(events) >= count, self.log(name)
            return events if len(events) >= count else None

        return wait_for(seen, f"{event} from {name}")

    def view(self, name):
        """(sender, message, fields) of all that the party has received since the last call."""
        return read_tap(self.folder / f"{name}.tap")

    def stop(self, name, how=signal.SIGTERM):
        process = self.processes.pop(name)
        process.send_signal(how)
        return process.wait(60)

    def __exit__(self, *_details):
        for name in list(self.processes):
            self.stop(name, signal.SIGKILL)

"""Starting `run-party` processes quickly: a server imports the code once and forks each one."""

import contextlib
import functools
import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from runtime.part import part_of


class Forked:
    """As much of `Popen` as tests use."""

    def __init__(self, arguments, environment, stdout, stderr, folder="."):
        server, statuses = _server()
        self._status = Path(statuses.name) / os.urandom(8).hex()
        paths = stdout, stderr, Path(folder).absolute(), self._status
        request = [list(map(str, arguments)), environment, *map(str, paths)]
        with _server_lock:
            print(json.dumps(request), file=server.stdin, flush=True)
            self.pid = int(server.stdout.readline())

    def poll(self):
        with contextlib.suppress(FileNotFoundError, ValueError):
            return int(self._status.read_text())
        return None

    returncode = property(poll)

    def wait(self, timeout=200):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                self.kill()
                raise subprocess.TimeoutExpired(self.pid, timeout)
            time.sleep(0.01)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run_forked(arguments, environment, folder="."):
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        returncode = Forked(arguments, environment, stdout.name, stderr.name, folder).wait()
        return subprocess.CompletedProcess(arguments, returncode, stdout.read(), stderr.read())


_server_lock = threading.Lock()


@functools.cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, "-m", __name__], cwd=Path(__file__).parents[2], **pipes)
    return server, tempfile.TemporaryDirectory()


def _become_party(arguments, environment, stdout, stderr, folder):
    import run_party
    from protocols.blocks.sealed import grace
    from protocols.mpc import wire
    from tests.support import injecting, tapped

    print(os.getpid(), flush=True)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    if "TAP_FILE" in environment:
        tapped.install_tap(Path(environment["TAP_FILE"]))
    if "FAULT" in environment:
        injecting.install(**json.loads(environment["FAULT"]))
    if "OUTDATED_ONCE" in environment:
        injecting.outdate_once()
    if "OLD_VERSION_S" in environment:
        grace.OLD_VERSION_S = float(environment["OLD_VERSION_S"])
    if "SHORT_MESSAGES" in environment:
        wire.CHUNK_BYTES = 1024
    if "ALL_ON_RAY" in environment:
        injecting.send_all_to_ray(Path(environment["ALL_ON_RAY"]))
    if "KILLED_AT" in environment:
        injecting.die_midway(environment["KILLED_AT"])
    sys.argv = ["run-party", *arguments]
    run_party.main()


def _serve():
    import run_party
    import runtime.cli.commands  # noqa: F401

    for job in run_party.CATALOG.jobs.values():
        for role in job.roles:
            part_of(job, role)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        *request, status = json.loads(line)
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            try:
                if os.fork() == 0:
                    _become_party(*request)
                Path(status).write_text(str(os.waitstatus_to_exitcode(os.wait()[1])))
            except SystemExit as leaving:
                os._exit(leaving.code)
            finally:
                os._exit(1)


if __name__ == "__main__":
    _serve()

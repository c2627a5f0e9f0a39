"""Hosts in network namespaces of their own, joined by a router that delays every packet."""

import asyncio
import contextlib
import fcntl
import os
import socket
import struct
import subprocess
import threading
from pathlib import Path

import pytest

_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001


def _ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


class Namespaces(contextlib.ExitStack):
    """Only the pairs of hosts in `reachable` get each other's packets. No host has a route elsewhere."""

    def __init__(self, names, reachable, round_trip_s):
        super().__init__()
        self.addresses = {name: f"10.77.0.{number}" for number, name in enumerate(names, 1)}
        self.reachable = {frozenset(pair) for pair in reachable}
        self._delay_s = round_trip_s / 2
        self._devices = {}

    def prefix(self, name):
        return ["ip", "netns", "exec", f"blindjoin-{os.getpid()}-{name}"]

    def __enter__(self):
        try:
            for number, (name, address) in enumerate(self.addresses.items()):
                namespace, device = self.prefix(name)[-1], f"bj{os.getpid()}x{number}"
                _ip("netns", "add", namespace)
                self.callback(_ip, "netns", "delete", namespace)
                self._devices[name] = self.enter_context(Path("/dev/net/tun").open("r+b", buffering=0))
                fcntl.ioctl(
                    self._devices[name],
                    _TUNSETIFF,
                    struct.pack("16sH22x", device.encode(), _TUN_WITHOUT_HEADER),
                )
                _ip("link", "set", device, "netns", namespace)
                _ip("-n", namespace, "address", "add", f"{address}/24", "dev", device)
                _ip("-n", namespace, "link", "set", device, "mtu", "60000", "up")
        except (OSError, subprocess.CalledProcessError):
            self.close()
            pytest.skip("needs iproute2 and the privilege to make network namespaces")
        loop = asyncio.new_event_loop()
        for name, device in self._devices.items():
            loop.add_reader(device, self._forward, loop, name)
        router = threading.Thread(target=loop.run_forever)
        router.start()
        self.callback(loop.close)
        self.callback(router.join)
        self.callback(loop.call_soon_threadsafe, loop.stop)
        return self

    def _forward(self, loop, source):
        packet = self._devices[source].read(1 << 16)
        for name, address in self.addresses.items():
            if packet[16:20] == socket.inet_aton(address) and {source, name} in self.reachable:
                loop.call_later(self._delay_s, self._devices[name].write, packet)

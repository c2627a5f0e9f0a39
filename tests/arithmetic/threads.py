"""A computation on shares between three threads, with no network, seeded and recorded."""

import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from protocols.mpc.engine import CLIENT, DEALER, PROVIDER, Engine

ROLES = (CLIENT, PROVIDER, DEALER)


class PeerFailedError(Exception):
    pass


class QueueWire:
    def __init__(self, role, queues):
        self.role, self.queues = role, queues
        self.swapped, self.dealt, self.flags = [], [], []

    def _take(self, sender, record):
        item = self.queues[sender, self.role].get(timeout=120)
        if item is None:
            raise PeerFailedError
        record.append(item)
        return item

    def swap(self, octets):
        other = PROVIDER if self.role == CLIENT else CLIENT
        self.queues[self.role, other].put(np.frombuffer(octets.tobytes(), np.uint8))
        return self._take(other, self.swapped)

    def send_dealt(self, octets):
        self.queues[DEALER, PROVIDER].put(np.frombuffer(octets.tobytes(), np.uint8))

    def receive_dealt(self, size):
        octets = self._take(DEALER, self.dealt)
        assert len(octets) == size
        return octets

    def send_flag(self, flag):
        self.queues[CLIENT, DEALER].put(flag)

    def receive_flag(self):
        return self._take(CLIENT, self.flags)


def run(computation, seed=0):
    """(what each role's `computation(engine)` returned, each role's wire)."""
    draw = np.random.default_rng(seed)
    client, provider, common = (draw.bytes(32) for _ in range(3))
    seeds = {CLIENT: [client], PROVIDER: [provider], DEALER: [client, provider]}
    queues = {(sender, receiver): queue.SimpleQueue() for sender in ROLES for receiver in ROLES}
    wires = {role: QueueWire(role, queues) for role in ROLES}

    def play(role):
        try:
            return computation(Engine(role, seeds[role], common, wires[role]))
        finally:
            for other in ROLES:
                queues[role, other].put(None)

    with ThreadPoolExecutor(3) as pool:
        futures = {role: pool.submit(play, role) for role in ROLES}
    for future in futures.values():
        if future.exception() and not isinstance(future.exception(), PeerFailedError):
            raise future.exception()
    return {role: future.result() for role, future in futures.items()}, wires


def share(values, seed=0, dealer=True):
    """Each role's share. The dealer's is random, as after a product, or zero, as after a join."""
    draw = np.random.default_rng(seed)
    first, second = (
        np.frombuffer(draw.bytes(values.nbytes), values.dtype).reshape(values.shape) for _ in range(2)
    )
    second = second * values.dtype.type(dealer)
    return {CLIENT: first.copy(), DEALER: second, PROVIDER: values - first - second}


def evaluate(function, *values, seed=0):
    """The sum of the three results of `function(engine, *shares)`."""
    shared = [share(own, seed + place) for place, own in enumerate(values)]
    results, _ = run(lambda engine: function(engine, *(own[engine.role] for own in shared)), seed)
    return results[CLIENT] + results[PROVIDER] + results[DEALER]

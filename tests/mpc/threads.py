"""A computation on shares between three threads, with no network, seeded and recorded."""

import math
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from protocols.mpc.engine import DEALER, Engine
from protocols.mpc.fixed import UNBOUNDED, Fixed
from protocols.roles import CLIENT, PROVIDER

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


class BrokenBoundError(AssertionError):
    pass


class AuditedEngine(Engine):
    """Whichever party is the last to declare a bound adds up the three shares, and checks it."""

    def __init__(self, declarations, lock, *arguments):
        super().__init__(*arguments)
        self.declarations, self.lock, self.count = declarations, lock, 0

    def audit(self, declared):
        if declared.bound == UNBOUNDED:
            return
        self.count += 1
        with self.lock:
            shares = self.declarations.setdefault(self.count, [])
            shares.append(declared.own)
            if len(shares) < len(ROLES):
                return
            del self.declarations[self.count]
        total = np.add(np.add(shares[0], shares[1]), shares[2])
        if declared.ring > 64:
            half = 1 << declared.ring - 1
            largest = abs((total + half) % (2 * half) - half).max() / (1 << declared.fraction)
        else:
            signed = (total.astype(np.uint64) << 64 - declared.ring).view(np.int64) >> 64 - declared.ring
            largest = math.ldexp(max(int(signed.max()), -int(signed.min())), -declared.fraction)
        if largest > declared.bound:
            raise BrokenBoundError(f"{largest:g} was declared to be within {declared.bound:g}")


def run(computation, seed=0):
    """(what each role's `computation(engine)` returned, each role's wire)."""
    draw = np.random.default_rng(seed)
    client, provider, common = (draw.bytes(32) for _ in range(3))
    seeds = {CLIENT: [client], PROVIDER: [provider], DEALER: [client, provider]}
    queues = {(sender, receiver): queue.SimpleQueue() for sender in ROLES for receiver in ROLES}
    wires = {role: QueueWire(role, queues) for role in ROLES}
    declarations, lock = {}, threading.Lock()

    def play(role):
        try:
            return computation(AuditedEngine(declarations, lock, role, seeds[role], common, wires[role]))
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


def evaluate(function, *values, fraction=0, bound=UNBOUNDED, seed=0):
    """The ring elements that `function` returns, given shares of these ring elements as `Fixed`."""
    shared = [share(own, seed + place) for place, own in enumerate(values)]

    def compute(engine):
        return function(
            *(Fixed(engine, own[engine.seat], fraction=fraction, bound=bound) for own in shared)
        ).own

    results, _ = run(compute, seed)
    return results[CLIENT] + results[PROVIDER] + results[DEALER]

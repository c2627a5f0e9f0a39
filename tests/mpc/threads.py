"""A computation on shares between threads, with no network, seeded and recorded."""

import math
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np

from protocols.mpc.engine import DEALER, Engine
from protocols.mpc.fixed import UNBOUNDED, Fixed
from protocols.roles import CLIENT, PROVIDER
from runtime.protocol.steps import seats_of


def seats(providers=1):
    return (CLIENT, *seats_of(PROVIDER, providers), DEALER)


ROLES = seats()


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

    def exchange(self, sent, senders, size):
        assert all(CLIENT in (self.role, other) for other in [*sent, *senders]), "providers have no link"
        for seat, octets in sent.items():
            self.queues[self.role, seat].put(np.frombuffer(octets.tobytes(), np.uint8))
        received = [self._take(seat, self.swapped) for seat in senders]
        assert all(len(octets) == size for octets in received)
        return received

    def send_dealt(self, seat, octets):
        self.queues[DEALER, seat].put(np.frombuffer(octets.tobytes(), np.uint8))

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
    """Whichever party is the last to declare a bound adds up all shares, and checks it."""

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
            if len(shares) <= len(self.sides):
                return
            del self.declarations[self.count]
        total = reduce(np.add, shares)
        if declared.ring > 64:
            half = 1 << declared.ring - 1
            largest = abs((total + half) % (2 * half) - half).max() / (1 << declared.fraction)
        else:
            signed = (total.astype(np.uint64) << 64 - declared.ring).view(np.int64) >> 64 - declared.ring
            largest = math.ldexp(max(int(signed.max()), -int(signed.min())), -declared.fraction)
        if largest > declared.bound:
            raise BrokenBoundError(f"{largest:g} was declared to be within {declared.bound:g}")


def run(computation, seed=0, providers=1):
    """(what each role's `computation(engine)` returned, each role's wire)."""
    draw, roles = np.random.default_rng(seed), seats(providers)
    seeds, common = {side: draw.bytes(32) for side in roles[:-1]}, draw.bytes(32)
    queues = {(sender, receiver): queue.SimpleQueue() for sender in roles for receiver in roles}
    wires = {role: QueueWire(role, queues) for role in roles}
    declarations, lock = {}, threading.Lock()

    def play(role):
        known = seeds if role == DEALER else {role: seeds[role]}
        try:
            return computation(
                AuditedEngine(declarations, lock, role, roles[1:-1], known, common, wires[role])
            )
        finally:
            for other in roles:
                queues[role, other].put(None)

    with ThreadPoolExecutor(len(roles)) as pool:
        futures = {role: pool.submit(play, role) for role in roles}
    for future in futures.values():
        if future.exception() and not isinstance(future.exception(), PeerFailedError):
            raise future.exception()
    return {role: future.result() for role, future in futures.items()}, wires


def share(values, seed=0, dealer=True, providers=1):
    """Each role's share. The dealer's is random, as after a product, or zero, as after a join."""
    draw, (_, *others, last, _) = np.random.default_rng(seed), seats(providers)
    shares = {
        seat: np.frombuffer(draw.bytes(values.nbytes), values.dtype).reshape(values.shape).copy()
        for seat in (CLIENT, DEALER, *others)
    }
    shares[DEALER] *= values.dtype.type(dealer)
    return {**shares, last: reduce(np.subtract, shares.values(), values)}


def evaluate(function, *values, fraction=0, bound=UNBOUNDED, seed=0, providers=1):
    """The ring elements that `function` returns, given shares of these ring elements as `Fixed`."""
    shared = [share(own, seed + place, providers=providers) for place, own in enumerate(values)]

    def compute(engine):
        return function(
            *(Fixed(engine, own[engine.seat], fraction=fraction, bound=bound) for own in shared)
        ).own

    results, _ = run(compute, seed, providers)
    return reduce(np.add, results.values())

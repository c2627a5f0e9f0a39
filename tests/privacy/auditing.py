"""Two ways to measure what a mechanism really reveals: by many trials, and by replaying one."""

import threading
from collections import defaultdict

import numpy as np
import pytest

from protocols.mpc import noising
from protocols.privacy import noise
from protocols.privacy.accounting import DELTA


def independent_library():
    return pytest.importorskip("dp_accounting", reason="dp-accounting cannot be installed on Python 3.15")


def measured_epsilon(without, with_person):
    """A lower bound, at 97%, from a statistic that is Gaussian on each of two neighbouring inputs."""
    spread = np.sqrt((np.var(without, ddof=1) + np.var(with_person, ddof=1)) / 2)
    separation = abs(np.mean(with_person) - np.mean(without)) / spread
    error = np.sqrt((1 + separation**2 / 8) * (1 / len(without) + 1 / len(with_person)))
    return independent_library().get_epsilon_gaussian(1 / max(separation - 2 * error, 1e-3), DELTA)


def scale_noise(monkeypatch, factor):
    gaussian = noise.gaussian
    monkeypatch.setattr(noise, "gaussian", lambda deviation, *shape: gaussian(factor * deviation, *shape))


def replayed_rho(first, second):
    """The cost in zCDP of telling apart two runs between threads, given the noised values of the first.

    The second run is handed those values in place of its own, so both take the same course. Each release
    then costs |difference|^2 / (2 deviation^2), with the deviation that the sampler was really asked for.
    """
    inputs, outputs, deviations = [defaultdict(list), defaultdict(list)], defaultdict(list), []
    with_noise, gaussian, lock = noising._with_noise, noise.gaussian, threading.Lock()

    def drawing(deviation, *shape):
        deviations.append(deviation)
        return gaussian(deviation, *shape)

    def recording(values, kind, *arguments):
        result = with_noise(values, kind, *arguments)
        if kind != "gaussian":
            return result
        with lock:
            inputs[0][values.engine.seat].append(values.own.copy())
            outputs[values.engine.seat].append((result.own.copy(), result.bound))
        return result

    def replaying(values, kind, *arguments):
        if kind != "gaussian":
            return with_noise(values, kind, *arguments)
        with lock:
            inputs[1][values.engine.seat].append(values.own.copy())
            return values.holding(*outputs[values.engine.seat].pop(0))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(noise, "gaussian", drawing)
        for release, run in ((recording, first), (replaying, second)):
            patch.setattr(noising, "_with_noise", release)
            run()
    values = [[sum(shares) for shares in zip(*own.values(), strict=True)] for own in inputs]
    return sum(
        np.sum(((one - other).view(np.int64) / deviation) ** 2) / 2
        for one, other, deviation in zip(*values, deviations, strict=True)
    )

# /// script
# requires-python = "==3.11.*"
# dependencies = ["spu==0.9.5", "jax==0.4.34", "numpy==1.26.4", "scikit-learn==1.9.1"]
# ///
"""Logistic regression on two parties' shares in SPU. Arguments: rows and columns.

Every choice favours the peer: SEMI2K takes its triples from one of the parties, which is insecure; the step
sizes are tuned to this data; and compiling and sharing are not timed.
"""

import os

import harness
import jax.numpy as jnp
import numpy as np
import spu
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from spu import libspu
from spu.experimental import drop_cached_var, make_cached_var
from spu.utils import frontend

SECRET = libspu.Visibility.VIS_SECRET
HELD_OUT, SAMPLE, STEPS, CORRELATION = 20_000, 4096, 4, 0.8


def table(rows, columns):
    """Like our own generated tables, with a constant column at the end."""
    draw = np.random.default_rng(1)
    features = draw.standard_normal((rows, columns))
    for column in range(1, columns):
        features[:, column] *= np.sqrt(1 - CORRELATION**2)
        features[:, column] += CORRELATION * features[:, column - 1]
    scores = features @ draw.standard_normal(columns)
    labels = 2 * scores / scores.std() - 0.5 > draw.logistic(size=rows)
    return np.c_[features, np.ones(rows)].astype(np.float32), labels.astype(np.float32)


def fit(features, labels):
    """Steps with a little momentum, under a sample's inverse covariance in place of the Hessian's."""
    rows, width = features.shape
    covariance, inverse = features[:SAMPLE].T @ features[:SAMPLE] / SAMPLE, jnp.eye(width) / width
    for _ in range(16):  # Newton-Schulz.
        inverse = inverse @ (2 * jnp.eye(width) - covariance @ inverse)
    features = make_cached_var(features)  # So that it is masked once.
    weights = step = inverse @ (features.T @ (labels - 0.5)) * (6 / rows)
    for _ in range(STEPS):
        residuals = labels - (0.5 + 0.5 * jnp.tanh(0.5 * (features @ weights)))
        step = 0.05 * step + inverse @ (features.T @ residuals) * (8 / rows)
        weights = weights + step
    drop_cached_var(features, weights)
    return weights


def config():
    own = libspu.RuntimeConfig(
        protocol=libspu.ProtocolKind.SEMI2K, field=libspu.FieldType.FM64, fxp_fraction_bits=22
    )
    own.max_concurrency = max(os.cpu_count() // 2, 1)
    own.experimental_disable_mmul_split = True  # Splitting a product would mask its matrix again.
    return own


def play(rank, addresses, code, shares):
    with harness.spu_link(rank, addresses) as link:
        runtime = spu.Runtime(link, config())
        for name, own in shares.items():
            runtime.set_var(name, own[rank])
        link.barrier()
        start = harness.clock()
        runtime.run(libspu.Executable("fit", [*shares], ["weights"], code))
        return harness.since(start), runtime.get_var("weights")


if __name__ == "__main__":
    rows, columns = harness.sizes()
    (features, new), (labels, new_labels) = (np.split(own, [rows]) for own in table(rows + HELD_OUT, columns))
    io, inputs = spu.Io(2, config()), {"features": features, "labels": labels}
    program, _ = frontend.compile(
        frontend.Kind.JAX, fit, (features, labels), {}, [*inputs], [SECRET] * 2, lambda _: ["weights"]
    )
    shares = {name: io.make_shares(values, SECRET) for name, values in inputs.items()}
    times, weights = zip(
        *harness.parties(2, play, harness.free_addresses(2), program.code, shares), strict=True
    )
    plain = LogisticRegression(fit_intercept=False).fit(features, labels).coef_[0]
    own, best = (roc_auc_score(new_labels, new @ each) for each in (io.reconstruct([*weights]), plain))
    harness.report(own > best - 0.01, train=times)

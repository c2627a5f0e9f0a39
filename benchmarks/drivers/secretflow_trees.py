# /// script
# requires-python = "==3.10.*"
# dependencies = [
#   "secretflow==1.14.0b0", "spu==0.9.4.dev20250618", "sf-heu==0.6.0.dev20250514",
#   "sf-sml==0.1.0.dev20250623", "jax==0.4.26", "numpy==1.26.4", "scikit-learn==1.5.2",
# ]
# ///
"""SecretFlow's SecureBoost on two parties whose rows are aligned. Arguments: rows, columns, trees, depth."""

import os

import harness
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

SIDES = ("bank", "bureau")
HELD_OUT, BINS, RATE = 5000, 16, 0.3


def play(rank, addresses, features, labels, trees, depth):
    """Both run all of this, and each carries out the steps that are placed on its own device."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    import secretflow as sf
    import spu
    from secretflow.data import FedNdarray, PartitionWay
    from secretflow.device.device.heu import heu_from_base_config
    from secretflow.ml.boost.sgb_v import Sgb

    places = {side: {"address": own} for side, own in zip(SIDES, addresses, strict=True)}
    patience = dict.fromkeys(("recv_timeout_ms", "timeout_in_ms"), harness.PATIENCE_MS)
    sf.init(
        ray_mode=False,
        cluster_config={"parties": places, "self_party": SIDES[rank]},
        cross_silo_comm_backend="brpc_link",
        cross_silo_comm_options={**patience, "connect_retry_times": 1200, "connect_retry_interval_ms": 100},
    )
    devices = [sf.PYU(side) for side in SIDES]

    def held(*parts):
        placed = {device: device(lambda part: part)(own) for device, own in zip(devices, parts, strict=False)}
        sf.wait([*placed.values()])
        return FedNdarray(placed, PartitionWay.VERTICAL)

    training, new = (held(*np.hsplit(own, 2)) for own in np.split(features, [-HELD_OUT]))
    known = held(labels[:-HELD_OUT, None])
    scheme = {"mode": "PHEU", "schema": "ou", "key_size": 2048}
    booster = Sgb(heu_from_base_config(scheme, SIDES[0], [SIDES[1]], spu.FieldType.FM64))
    sf.wait([device(lambda: None)() for device in devices])
    settings = {
        "objective": "logistic",
        "num_boost_round": trees,
        "max_depth": depth,
        "learning_rate": RATE,
        "sketch_eps": 1 / (BINS - 0.5),  # It takes ceil(1 / eps) bins.
        "reg_lambda": 1.0,
        "gamma": 0.0,
        "enable_packbits": True,
        "first_tree_with_label_holder_feature": False,  # Such a tree would need no cryptography.
    }
    start = harness.clock()
    model = booster.train(settings, training, known)
    spent = harness.since(start)
    scores = sf.reveal(model.predict(new, devices[0]).partitions[devices[0]])
    sf.shutdown()
    return spent, np.ravel(scores)


if __name__ == "__main__":
    (rows, columns, trees, depth), draw = harness.sizes(), np.random.default_rng(1)
    features = draw.standard_normal((rows + HELD_OUT, columns), np.float32)
    logits = features @ 0.6 ** (np.arange(columns) % (columns // 2)) - 1
    labels = (logits > draw.logistic(size=len(logits))).astype(np.float32)
    played = harness.parties(2, play, harness.free_addresses(2), features, labels, trees, depth)
    times, (scores, _) = zip(*played, strict=True)
    plain = HistGradientBoostingClassifier(max_iter=trees, max_depth=depth, max_bins=BINS, learning_rate=RATE)
    best = plain.fit(features[:rows], labels[:rows]).decision_function(features[rows:])
    harness.report(
        roc_auc_score(labels[rows:], scores) > roc_auc_score(labels[rows:], best) - 0.02, train=times
    )

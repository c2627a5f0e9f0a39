"""blindjoin and its peers in turn on one machine, as ratios. Run it with `make bench`, on an idle machine."""

import sys
from argparse import ArgumentParser
from functools import partial

import polars

import blindjoin
from benchmarks.measuring import SESSIONS, in_turn, ours, ours_on_hosts, peer, print_table, serving, timed
from benchmarks.trees import TREES, training

HOMOMORPHIC = {
    "client.join.flow": "shuffled",
    "provider.join.shuffle": "paillier",
    "provider.join.mask": "lwr",
    "provider.join.candidate_filter": "client",
    **{f"{role}.paillier.key_bits": 2048 for role in ("provider", "client", "cloud")},
}


def ratio(work, own_s, peer_s, target):
    return (
        work,
        f"{own_s:.3g} s",
        f"{peer_s:.3g} s",
        f"{peer_s / own_s:.3g}x",
        f"{target}x",
        peer_s / own_s >= target,
    )


def join(repeats):
    own, tags, theirs = in_turn(
        repeats,
        partial(ours_on_hosts, "join", changes=10_000, rows=1_000_000, columns=20, batch=10_000),
        partial(ours, "join", rows=1_000_000, columns=0, batch=100),
        partial(peer, "spu_psi", 1_000_000, 10_000),
    )
    yield ratio("Join session, 10,000 ids against 1M x 20", own["session_s"], theirs["online.wall_s"], 2)
    yield ratio("... with a delta of 10,000 rows", own["delta_session_s"], theirs["online.wall_s"], 1.3)
    yield ratio("Prepare 1M x 20", own["prepare.wall_s"], theirs["cache.wall_s"], 2)
    yield ratio("Prepare 1M ids alone, CPU time", tags["prepare.cpu_s"], theirs["cache.cpu_s"], 2)


def tno(_repeats):
    """Once each, since the peer takes minutes. Its time leaves out making its keys, and ours does not."""
    for rows, batch, name, settings, target in (
        (2000, 200, "Prepare and join", {}, 200),
        (1000, 100, "Homomorphic preset at 2048 bits", HOMOMORPHIC, 5),
    ):
        own, theirs = in_turn(
            1,
            partial(ours, "join", rows=rows, columns=10, batch=batch, settings=settings),
            partial(peer, "tno_join", rows, batch, 10),
        )
        yield ratio(
            f"{name}, {rows:,} x {batch}, 10 features", own["total.wall_s"], theirs["join.wall_s"], target
        )


def train(repeats):
    """The peer trains one model and measures nothing. By default we also train a second, and measure both."""
    alike, default, theirs = in_turn(
        repeats,
        partial(
            ours,
            "train",
            rows=100_000,
            columns=50,
            batch=100_000,
            overlap=1,
            settings={"client.train.holdout": 0},
        ),
        partial(ours, "train", rows=125_000, columns=50, batch=125_000, overlap=1),
        partial(peer, "spu_regression", 100_000, 50),
    )
    yield ratio("Train 100,000 x 50", alike["train.wall_s"], theirs["train.wall_s"], 2)
    yield ratio(
        "... with a second model, and metrics on 25,000 rows more",
        default["train.wall_s"],
        theirs["train.wall_s"],
        3,
    )


def trees(repeats):
    """The peer grows three trees, and the first pays for its set-up. It needs Python 3.10 on the path."""
    own, theirs = in_turn(
        repeats,
        partial(training, 100_000, 20),
        partial(peer, "secretflow_trees", 100_000, 20, 3, 4),
    )
    yield ratio(
        "A tree of depth 4, 100,000 x 20", own["train.wall_s"] / TREES, theirs["train.wall_s"] / 3, 20
    )


def _fetch_on_an_open_link(**point):
    with serving("lookup", **point) as hosts, blindjoin.Lookup(hosts.config("client")) as link:
        ids = polars.read_csv(hosts.folder / "client.csv", infer_schema=False)["id"]
        if link.fetch(ids).rows.height != len(ids) // 2:
            sys.exit("the lookup's answer is wrong")
        return {"fetch_s": timed(lambda: link.fetch(ids), SESSIONS)}


def lookup(repeats):
    """The peer's time starts once its link is open. A new client of ours also dials, and downloads tags."""
    point = {"rows": 100_000, "columns": 0, "text_bytes": 32, "batch": 1000}
    own, kept_open, theirs = in_turn(
        repeats,
        partial(ours_on_hosts, "lookup", **point),
        partial(_fetch_on_an_open_link, **point),
        partial(peer, "spu_apsi", 100_000, 1000),
    )
    yield ratio("Lookup: prepare 100,000 rows", own["prepare.wall_s"], theirs["build.wall_s"], 10)
    yield ratio("Lookup: fetch 1,000", own["session_s"], theirs["query.wall_s"], 20)
    yield ratio("... on an open link", kept_open["fetch_s"], theirs["query.wall_s"], 20)


BENCHMARKS = {benchmark.__name__: benchmark for benchmark in (join, tno, train, trees, lookup)}

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    arguments = parser.parse_args()
    rows = (row for name in arguments.only for row in BENCHMARKS[name](arguments.repeats))
    print_table(["Work", "blindjoin", "Peer", "Faster by", "Target"], rows)

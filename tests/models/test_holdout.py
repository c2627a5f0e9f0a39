"""Rows' weights in shares, and their twin in the clear."""

import numpy as np
import pytest

from protocols.blocks import marks
from protocols.models import holdout
from protocols.models.holdout import Holdout
from protocols.mpc.fixed import stack
from protocols.roles import CLIENT
from tests.mpc.threads import run, share

DRAW = np.random.default_rng(0)
LOTS, DAYS = DRAW.integers(0, 2**16, 500, np.uint64), DRAW.uniform(-400, 20_000, 500)
WEIGHTS = np.r_[0, 900, DRAW.choice([1, 20], 498)].astype(float)
FILLERS = 7


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("by", "part", "cut"), [("lot", 0.2, holdout.lot_cut(0.2)), ("date", 0.9, -30), ("lot", 0, 0)]
)
def test_shares_and_the_clients_own_table_get_the_same_split(by, part, cut, weighted, exact):
    rule, own = Holdout(by=by, part=part, weighted=weighted), marks.marks_of(LOTS, DAYS, WEIGHTS)
    shared = share(np.pad(own, [(0, FILLERS), (0, 0)]).view(np.uint64), dealer=False)
    present = share(np.r_[np.ones(500), np.zeros(FILLERS)].astype(np.uint64), 1, dealer=False)

    def compute(engine):
        seat = engine.seat
        split = holdout.in_shares(
            engine, rule, cut * (seat == CLIENT), shared[seat], present[seat], exact=exact
        )
        return stack([split.training, split.held_out]).open(CLIENT)

    opened, clear = run(compute)[0][CLIENT], holdout.in_the_clear(rule, cut, own, exact=exact)
    assert np.array_equal(opened, np.pad([clear.training, clear.held_out], [(0, 0), (0, FILLERS)]))
    weights = (WEIGHTS / 1024 if exact else np.minimum(WEIGHTS / 2**4.5, 1)) if weighted else np.ones(500)
    held = (cut <= (LOTS if by == "lot" else DAYS)) * bool(part)
    assert opened[:, :500] == pytest.approx(np.array([weights * ~held, weights * held]), abs=1e-5)


def test_the_latest_part_is_whole_days_and_leaves_some_to_train_on():
    days = np.repeat([5, 6, 9, 30], [50, 25, 15, 10])
    assert [holdout.latest_cut(days, part) for part in (0.01, 0.2, 0.5)] == [30, 9, 6]

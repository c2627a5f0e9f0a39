"""What the splits and the leaves really reveal of one person, against what is charged for them."""

import numpy as np
import pytest

from protocols.models.trees.boosting import Owner
from protocols.models.trees.forest import Split
from protocols.models.trees.plan import MASS_WEIGHT, Plan
from protocols.models.trees.shared import SharedRows
from protocols.mpc.bins import shared_bins
from protocols.mpc.fixed import Fixed
from protocols.mpc.noising import Allowance
from protocols.privacy import noise
from protocols.privacy.accounting import epsilon_of, rho_of
from protocols.privacy.settings import DEFAULT_EPSILON
from protocols.roles import CLIENT, PROVIDER
from tests.mpc.threads import ROLES, run, share
from tests.privacy.auditing import measured_epsilon, replayed_rho, scale_noise
from tests.trees.plain import on_shares
from tests.trees.test_boosting import OWNERS, table

RHO = rho_of(DEFAULT_EPSILON)
ONE_TREE = Plan.choose(True, 1000, RHO, trees=1, depth=1)


@pytest.mark.parametrize(("factor", "holds"), [(1, True), (0.5, False)])
@pytest.mark.statistical
def test_leaves_keep_their_epsilon_unless_the_noise_is_halved(monkeypatch, factor, holds):
    """Each of 64 leaves is one trial: it holds a person with the largest gradient, or nobody."""
    scale_noise(monkeypatch, factor)
    bins = share(np.column_stack(np.divmod(np.arange(64), 8)[::-1]).astype(np.uint8), dealer=False)
    present = np.arange(64) % 2
    splits = [Split(column=column, right=right) for column in (0, 1) for right in (0xAA, 0xCC, 0xF0)]

    def compute(engine):
        labels, weights = (Fixed.private(engine, CLIENT, own, 0, 1) for own in (np.ones(64), present))
        shared, owners = {CLIENT: shared_bins(engine, bins[engine.seat])}, {CLIENT: Owner([8, 8])}
        rows = SharedRows(ONE_TREE, owners, shared, labels, weights)
        rows.begin(CLIENT), rows.add(np.array([-8.0]), 8), rows.begin(CLIENT)
        for split in splits:
            rows._update_histograms(), rows.divide(split)
        return [1, MASS_WEIGHT**2] @ rows.sums()

    told = np.array([run(compute, seed)[0][CLIENT] for seed in range(30)])
    epsilon = measured_epsilon(told[:, present == 0].ravel(), told[:, present == 1].ravel())
    allowed = epsilon_of(RHO * ONE_TREE.leaves_part())
    assert allowed / 2 < epsilon < 1.1 * allowed if holds else epsilon > 1.1 * allowed


@pytest.mark.parametrize(("factor", "holds"), [(1, True), (0.5, False)])
@pytest.mark.statistical
def test_the_winning_split_keeps_its_epsilon_unless_the_noise_is_halved(monkeypatch, factor, holds):
    """The worst person raises one score by 1 and lowers the other. A range of e costs rho = e^2 / 8."""
    gumbel, trials = noise.gumbel, 50_000
    monkeypatch.setattr(noise, "gumbel", lambda scale, *shape: gumbel(factor * scale, *shape))

    def compute(engine):
        scores = Fixed.private(engine, CLIENT, np.tile([[5, 6], [6, 5]], (trials, 1, 1)) * 1.0, 12, 7, 32)
        return Allowance(RHO).contenders(scores, ONE_TREE.reach, ONE_TREE.split_part).open(CLIENT)

    without, with_person = (run(compute)[0][CLIENT].argmax(axis=-1) == 0).mean(axis=0)
    log_odds = np.log(with_person / (1 - with_person)) - np.log(without / (1 - without))
    cost = log_odds**2 / 8 / (RHO * ONE_TREE.split_part)
    assert 0.9 < cost < 1.1 if holds else cost > 3


def replayed_costs(monkeypatch, first, second):
    """The zCDP costs of the leaves and of the splits, where both runs are made to pick the same splits."""
    scales, scores = [], {role: [] for role in ROLES}

    def picking(scale, count):
        scales.append(scale)
        return (np.arange(count) == 7 * (len(scales) % 12) % count).astype(np.int64) << 25

    contenders = Allowance.contenders

    def recording(allowance, values, *arguments):
        scores[values.engine.seat].append(values.own.copy())
        return contenders(allowance, values, *arguments).within(2**14)

    def seeded(deviation, *shape):
        """After some draws all sums have one sign, and the person then costs the splits next to nothing."""
        return draw.normal(0, deviation, shape).astype(np.int64)

    draw = np.random.default_rng(0)
    monkeypatch.setattr(noise, "gaussian", seeded)
    monkeypatch.setattr(noise, "gumbel", picking)
    monkeypatch.setattr(Allowance, "contenders", recording)
    leaves = replayed_rho(first, second)
    one, other = np.split(sum(np.array(own) for own in scores.values()), 2)
    ranges = np.ptp((one - other).view(np.int32), axis=1) / scales[: len(one)]
    return leaves, np.sum(ranges**2) / 8


@pytest.mark.parametrize("logistic", [True, False])
@pytest.mark.parametrize("changes", [False, True])
def test_a_whole_training_costs_no_more_than_is_charged_for_an_extreme_person(monkeypatch, logistic, changes):
    """Four trees of three splits. The person is added, or has its label and all its bins changed."""
    bins, labels, _ = table(600, logistic)
    labels[0] = 1 if logistic else 30_000
    labels[1:] *= np.arange(1, 600) % 4 == 0
    other_bins, other_labels, weights = (
        {side: own.copy() for side, own in bins.items()},
        labels.copy(),
        np.ones(600),
    )
    if changes:
        other_labels[0] = 0 if logistic else -30_000
        other_bins[PROVIDER][0] = 16 - bins[PROVIDER][0]
    else:
        weights[0] = 0
    plan = Plan.choose(logistic, 600, RHO, changes, trees=4, depth=3)
    leaves, splits = replayed_costs(
        monkeypatch,
        lambda: on_shares(plan, OWNERS, bins, labels),
        lambda: on_shares(plan, OWNERS, other_bins, other_labels, weights),
    )
    assert RHO / 30 < leaves <= RHO * (plan.leaves_part(start=True) + 4 * plan.leaves_part())
    assert RHO / 100 < splits <= RHO * 12 * plan.split_part

"""Costs against independent accountants, the count's noise, and the ledger."""

import asyncio
from datetime import UTC, datetime

import numpy as np
import opendp.prelude as dp
import pytest

from protocols.mpc.noising import Allowance
from protocols.privacy import budget, noise
from protocols.privacy.accounting import DELTA, UNBOUNDED, deviation_for, epsilon_of, rho_of
from protocols.privacy.counts import CountNoise
from protocols.privacy.level import EXACT, Level, accepted, strictest
from run_party import CATALOG
from runtime import logs, policy
from runtime.cli.status import status
from runtime.config import loader
from runtime.errors import InputError, ProtocolError, RefusedError
from runtime.party import Party
from tests.mpc import threads
from tests.privacy.auditing import independent_library, measured_epsilon, scale_noise
from tests.support.joins import init

DEFAULT = Level(epsilon=5.0)
COUNT = CountNoise.at(DEFAULT)


def independent_epsilon(accountant, *rhos):
    for rho in rhos:
        accountant.compose(independent_library().GaussianDpEvent(deviation_for(1, rho)))
    return accountant.get_epsilon(DELTA)


@pytest.mark.parametrize("epsilon", [0.1, 1, 5, 25, 100])
def test_the_conversion_is_opendp_s_and_dp_accounting_s(epsilon):
    rho = rho_of(epsilon)
    assert epsilon - 1e-5 < epsilon_of(rho) <= epsilon
    gaussian = dp.m.make_gaussian(dp.atom_domain(T=int), dp.absolute_distance(T=int), deviation_for(1, rho))
    assert dp.c.make_zCDP_to_approxDP(gaussian).map(1).epsilon(DELTA) == pytest.approx(epsilon, rel=1e-4)
    renyi = independent_library().rdp.RdpAccountant(orders=1 + np.geomspace(0.05, 1000, 500))
    assert independent_epsilon(renyi, rho) == pytest.approx(epsilon, rel=1e-3)


def test_a_month_s_total_is_no_less_than_the_tight_one():
    rhos = [10 * DEFAULT.cost.rho, 100 * COUNT.cost.rho]
    accountant = independent_library().pld.PLDAccountant(value_discretization_interval=0.01)
    tight = independent_epsilon(accountant, *rhos)
    assert tight < epsilon_of(sum(rhos)) < min(25, 1.1 * tight)


@pytest.mark.parametrize("epsilon", [1.0, 5.0, 50.0])
def test_a_count_costs_no_more_than_it_is_charged_truncation_included(epsilon):
    count = CountNoise.at(Level(epsilon=epsilon))
    assert count.deviation >= 5 and count.cost.rho <= 0.044 * rho_of(epsilon)
    logs_ = -(((np.arange(count.most_fillers + 1) - count.mean_fillers) / count.deviation) ** 2) / 2
    logs_ -= np.logaddexp.reduce(logs_)
    assert np.exp(logs_[0]) <= count.cost.delta < 2e-9
    losses = independent_library().pld.privacy_loss_distribution
    loss = losses.from_two_probability_mass_functions(dict(enumerate(logs_)), dict(enumerate(logs_, 1)))
    assert loss.get_epsilon_for_delta(DELTA + count.cost.delta) <= epsilon_of(count.cost.rho)
    passing = [count.reaches(noised, count.minimum(None)) for noised in range(len(logs_))]
    assert np.exp(logs_[passing]).sum() < 1e-6


@pytest.mark.parametrize(("factor", "holds"), [(1, True), (0.5, False)])
@pytest.mark.statistical
def test_fillers_keep_their_epsilon_unless_the_noise_is_halved(monkeypatch, factor, holds):
    scale_noise(monkeypatch, factor)
    drawn = np.array([noise.fillers(COUNT) for _ in range(4000)])
    assert drawn.min() >= 0 and drawn.max() <= 60 and drawn.mean() == pytest.approx(30, abs=0.4)
    assert (measured_epsilon(drawn, drawn + 1) < epsilon_of(COUNT.cost.rho)) == holds


@pytest.mark.parametrize(("factor", "holds"), [(1, True), (0.5, False)])
@pytest.mark.statistical
def test_shared_values_keep_their_epsilon_unless_the_noise_is_halved(monkeypatch, factor, holds):
    scale_noise(monkeypatch, factor)
    values = np.arange(8000, dtype=np.uint64) % 2 * (3 << 30)
    opened = threads.evaluate(lambda own: Allowance(DEFAULT.cost.rho).noised(own, 3), values, fraction=30)
    assert (measured_epsilon(*opened.view(np.int64).reshape(-1, 2).T) < 5) == holds
    assert (opened & 1).mean() == pytest.approx(0.5, abs=0.04)  # Its last bit hides the value's.


@pytest.mark.statistical
def test_a_symmetric_matrix_gets_the_noise_that_its_frobenius_norm_asks_for():
    values = np.outer(*[np.arange(100, dtype=np.uint64)] * 2) << 30
    opened = threads.evaluate(lambda own: Allowance(0.5).noised_symmetric(own, 3), values, fraction=30)
    added = np.ldexp((opened - values).view(np.int64), -30)
    assert (added == added.T).all()
    assert added[np.triu_indices(100, 1)].std() == pytest.approx(3 / 2**0.5, rel=0.07)
    assert added.diagonal().std() == pytest.approx(3, rel=0.4)


def test_an_allowance_gives_no_more_than_was_charged():
    allowance = Allowance(2)
    assert allowance.take(0.75) == 1.5
    with pytest.raises(ValueError, match="more than was charged"):
        allowance.take(0.26)


@pytest.fixture
def config(tmp_path):
    (table := tmp_path / "table.csv").touch()
    inputs = "--provider", table, "--client", table, "--id", "id", "--label", "y", "--score", table
    init("predict", tmp_path, *inputs, exact=False)
    return lambda *overrides: loader.load(tmp_path / "provider.yaml", CATALOG, overrides)


def test_the_strictest_level_holds_and_exact_needs_every_side(config):
    assert strictest(EXACT, EXACT).exact
    assert strictest(EXACT, Level(epsilon=8.0), Level(epsilon=0.5)).epsilon == 0.5
    assert accepted(config(), DEFAULT) == DEFAULT
    for weaker in (EXACT, Level(epsilon=5.01)):
        with pytest.raises(ProtocolError, match="weaker"):
            accepted(config(), weaker)


@pytest.mark.parametrize("value", ["0", "-1", "true", ".inf", ".nan", "none", "null", "1000"])
def test_no_slip_turns_the_noise_off(config, value):
    with pytest.raises(InputError, match=r"privacy\.epsilon.*or exact"):
        config(f"privacy.epsilon={value}")


def test_jobs_that_answer_for_each_id_get_100000_a_month(config):
    for loaded in (config(), config("policy.client={join: , train: , predict: }")):
        assert [grant.ids for grant in loaded.policy["client"].values()] == [10**7, 10**7, 10**5]
    assert config("policy.client={lookup: {sessions: 5}}").policy["client"]["lookup"].ids == 10**5


def test_budget_and_quota_last_renew_each_month_and_ignore_a_clock_that_steps_back(config, monkeypatch):
    def on(month, *costs, ids=0):
        async def main():
            async with Party(config(), logs.make_log()) as party:
                for cost in costs:
                    await budget.charge(party, ["client"], cost)
                policy.Account(party.store.ledger, "client", "predict").charge(party.config, ids)
                return "\n".join(status(party, CATALOG))

        monkeypatch.setattr(
            policy, "_now", lambda: datetime(2030 + month // 12, month % 12 + 1, 9, tzinfo=UTC)
        )
        return asyncio.run(main())

    shown = on(11, *[DEFAULT.cost] * 10, *[COUNT.cost] * 100, ids=100_000)
    assert shown.count("this month: epsilon 24.") == 1 and "at delta 1.1e-06" in shown
    for month in (11, 10, 0):
        with pytest.raises(RefusedError, match=r"24\.\d\d is spent.*2031-01-01.*privacy\.monthly_epsilon"):
            on(month, DEFAULT.cost)
        with pytest.raises(RefusedError, match=r"100000 are spent.*2031-01-01.*policy\.client\.predict\.ids"):
            on(month, ids=1)
    assert "this month: epsilon 5.00 at delta 1e-06; ever: epsilon 25." in on(12, DEFAULT.cost, ids=1)
    assert "this month: no bound (1 exact" in on(12, UNBOUNDED)

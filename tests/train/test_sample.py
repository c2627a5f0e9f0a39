"""A party's end of the rows, between threads."""

from protocols.models.holdout import Holdout
from protocols.models.scorecard.card import Scale
from protocols.privacy.level import EXACT
from protocols.roles import CLIENT
from protocols.train.sample import Sample
from protocols.train.shape import Columns, Shape, Task
from tests.mpc.threads import run


def test_a_sample_that_waits_for_its_peer_holds_up_no_other_and_talks_only_once():
    """Here the other one is that very peer. In a service it is another client's session."""
    columns = Columns(features=1, widths=[])
    plain = {"strength": 1.0, "trees": None, "depth": None, "scale": Scale(), "slots": 0}
    task = Task(kind="logistic", logistic=True, holdout=Holdout(part=0.2), client=columns, **plain)
    shape = Shape(task=task, providers=[columns], rows=9, matches=9, keep="matched", level=EXACT)

    def compute(engine):
        sample = Sample(engine, shape)
        assert sample.labels is sample.labels and sample.weights is sample.weights
        return (sample.labels + sample.weights.training + sample.weights.held_out).open(CLIENT)

    assert run(compute)[0][CLIENT].tolist() == [1] * 9

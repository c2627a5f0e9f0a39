"""Ways in which an honest cloud could read single people from the sums, and that it cannot."""

import contextlib

import numpy as np
import polars as pl
import pytest

from protocols.aggregate.guards.history import FIRST_RELEASE, Earlier, History, Tag, Taken
from protocols.aggregate.keys import owner_keys
from protocols.aggregate.keys.owner_keys import Deal
from protocols.aggregate.keys.schema_agreement import agree, as_stated
from protocols.aggregate.local.likelihoods import expand
from protocols.aggregate.settings import AuthoritySettings, OwnerSettings
from protocols.aggregate.steps import ClassRows, FrozenSet, Request
from runtime import logs
from runtime.errors import InputError, RefusedError
from runtime.store.store import Store, new_token
from tests.aggregate.plain import Plain, people, table_of

DRAWS = 80


@pytest.fixture
def alone():
    """Row 0 of the first owner is the only pilot in the north. With a model, and that person's weight."""
    draw, frames = np.random.default_rng(0), []
    for seat in range(3):
        ward = draw.choice(["east", "north", "west"], 600)
        job = np.where(
            ward == "north", draw.choice(["clerk", "nurse"], 600), draw.choice(["clerk", "pilot"], 600)
        )
        frames.append(people(600, seat).with_columns(ward=ward, job=job))
    frames[0][0, "ward"], frames[0][0, "job"] = "north", "pilot"
    plain = Plain(frames, "ill")
    design, weights = plain.rows[0].design, draw.normal(size=plain.rows[0].design.size) / 4
    names = ["1", *(design.words[place].name for place in design.sent)]
    cell = names.index("ward=north"), names.index("job=pilot")
    return plain, cell, weights, expand("logistic", plain.rows[0], weights).curvatures[0]


@pytest.mark.statistical
def test_a_hessian_does_not_give_the_score_of_one_who_is_alone_in_a_cell(alone):
    plain, cell, weights, weight = alone
    later = Request(round=2, family="logistic", weights=weights.tolist())
    for request in (Request(round=1, family="logistic", weights=[]), later):
        sums = [plain.sums(request) for _ in range(DRAWS)]
        assert np.std([own.expansion[cell] for own in sums]) > weight / 10
    exact = sum(expand("logistic", rows, weights).hessian for rows in plain.rows)
    assert exact[cell] == pytest.approx(weight)
    assert sums[0].expansion[0, :-1] == pytest.approx(exact[0])


@pytest.mark.statistical
def test_empty_cells_do_not_give_the_noise_away(alone):
    plain, cell, weights, weight = alone
    design, request = plain.rows[0].design, Request(round=2, family="logistic", weights=weights.tolist())
    names, lift = [word.name for word in design.words], design.lift()
    no_nurses = lift[[names.index("ward=east"), names.index("ward=west")]]
    hessians = np.array([plain.sums(request).expansion[:-1, :-1] for _ in range(DRAWS)])
    empty, noise = no_nurses @ hessians @ lift[names.index("job=nurse")], hessians[:, *cell] - weight
    assert np.std(noise - empty @ np.linalg.lstsq(empty, noise)[0]) > weight / 20


@pytest.mark.parametrize(
    ("sites", "on_time"), [("abc", 3), ("abc", 1), ([1, 2, 3], 3), ([None, pl.col("age"), pl.col("dose")], 3)]
)
def test_no_small_group_is_kept_beside_a_column_that_tells_owners_apart(sites, on_time):
    """The Hessian's entry for its site and its level would be one person's weight, with no noise."""
    frames = [
        edited(people(200, seat), "ward", range(rows), pl.lit("air")) for seat, rows in enumerate([20, 1, 0])
    ]
    assert Plain(frames, "ill", on_time).rows[1].altered == {}
    sites = [site.sin() if isinstance(site, pl.Expr) else pl.lit(site) for site in sites]
    frames = [frame.with_columns(site=site) for frame, site in zip(frames, sites, strict=True)]
    assert Plain(frames, "ill", on_time).rows[1].altered.get("ward") == 1


@pytest.mark.statistical
def test_two_gradients_do_not_take_the_noise_off(alone):
    plain, cell, weights, weight = alone
    step, guesses = 1e-4 * np.eye(len(weights))[cell[1]], []
    for _ in range(DRAWS):
        points = (weights - 10 * step, weights, weights + step)
        sums = [plain.sums(Request(round=2, family="logistic", weights=point.tolist())) for point in points]
        guesses.append((sums[2].expansion - sums[1].expansion)[cell[0], -1] / 1e-4)
    assert np.std(guesses) > weight / 10


@pytest.mark.parametrize(
    ("column", "differences"),
    [("age", [5]), ("age", [1e-5]), ("age", [3, -4, 5]), ("flag", [1]), ("flag", [1] * 9), ("ill", [1])],
)
def test_two_columns_that_differ_in_few_rows_do_not_show_them(column, differences):
    frames = [
        people(200, seat).with_columns(flag=(pl.col("age") > 50) * 1, ill=(pl.col("ill") == "yes") * 1)
        for seat in range(3)
    ]
    frames = [frame.sort(column).with_columns(twin=pl.col(column) * 1.0) for frame in frames]
    frames[0] = frames[0].with_columns(pl.col("twin") + np.pad(differences, (0, 200 - len(differences))))
    plain = Plain(frames, "ill")
    assert plain.rows[0].positions.tolist() == list(range(len(differences), 200))
    design, moments = plain.rows[0].design, plain.sums(Request(round=1, family=None, weights=[])).moments
    words = [design.words[place] for place in design.sent] + [design.label]
    totals = {
        word.name: word.shift * moments[0] + word.scale * row
        for word, row in zip(words, moments[1:], strict=True)
    }
    # With those rows, this is each one's record times its difference.
    assert np.abs(totals["twin"] - totals[column]).max() < 1e-7


@pytest.mark.parametrize(("twin", "unlike_rows"), [("flag", 0), ("flag", 3), ("west", 0), ("sick", 0)])
def test_an_owner_hides_no_other_s_row_in_columns_that_are_equal_in_its_own(twin, unlike_rows):
    """The second owner's row 0 has `rare` alone. The sums of `rare` less its twin would be that record."""
    frames = [people(1500, seat).with_columns(flag=(pl.col("age") > 70) * 1) for seat in range(3)]
    twins = {"flag": pl.col("flag"), "west": pl.col("ward") == "west", "sick": pl.col("ill") == "yes"}
    frames = [frame.with_columns(rare=twins[twin] * 1) for frame in frames]
    frames[0] = edited(frames[0].sort("rare"), "rare", range(unlike_rows), 1)
    frames[1] = edited(frames[1].filter(rare=0), "rare", [0], 1)
    plain = Plain(frames, "ill")
    assert plain.rows[1].altered == {"rare": 1}
    assert plain.agreement.assured[0].varied


def test_ten_such_rows_stay():
    frames = [
        people(200, seat).with_columns(twin=pl.col("age") + (pl.int_range(200) < 10)) for seat in range(3)
    ]
    assert [rows.left_out for rows in Plain(frames, "ill").rows] == [0] * 3


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(Store(tmp_path / "state", logs.make_log())) as store:
        yield store


def take_part(store, frame, agreement=None, **settings):
    """As an owner does, in a new job."""
    table, earlier = table_of(frame), Earlier(store, OwnerSettings(**settings), ())
    earlier.foresee(table)
    agreement = agreement or agree({0: table.profile}, 3)
    taken = Taken(table=agreement.schema, assured=earlier.narrowed(agreement.schema, agreement.assured))
    rows = earlier.conform(table, taken.table, taken.assured)
    History.add(store, new_token(), taken, table, rows)
    return rows


FIRST, MORE = people(400, 0), people(120, 1)
ONE_MORE = pl.concat([FIRST, MORE[:1]])


def edited(frame, column, rows, value):
    chosen = pl.int_range(pl.len()).is_in(rows)
    return frame.with_columns(pl.when(chosen).then(value).otherwise(column).alias(column))


def one_of(column, value):
    return pl.concat([FIRST, MORE.filter(pl.col(column) != value), MORE.filter(pl.col(column) == value)[:1]])


@pytest.mark.parametrize(
    "frame",
    [
        FIRST.reverse(),
        FIRST.drop("dose"),
        FIRST.with_columns(pl.col("dose") * 1000, height=pl.col("age").shuffle(1)),
        pl.concat([FIRST, MORE]),
        pl.concat([FIRST[1:], MORE]),
        FIRST[100:],
        people(300, 5),
        edited(FIRST, "dose", range(30), pl.col("dose") + 1),
    ],
)
def test_no_change_or_a_large_one_takes_part_again(store, frame):
    take_part(store, FIRST)
    assert len(take_part(store, frame)) == len(frame)


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (ONE_MORE, "too small"),
        (FIRST[1:], "too small"),
        (edited(FIRST, "dose", [7], 2.5), "too small"),
        (ONE_MORE.drop("dose"), "too small"),
        (ONE_MORE.rename({"age": "years", "dose": "mg"}), "too small"),
        (ONE_MORE.with_columns(pl.col("dose") * 1000, height=pl.col("age").shuffle(1)), "too small"),
        (edited(edited(FIRST, "dose", range(40), pl.col("dose") + 1), "age", [99], 30), "too small"),
        (one_of("ward", "west"), 'under ten rows in "ward"'),
        (one_of("ill", "yes"), 'under ten rows in "ill"'),
        (pl.concat([FIRST, edited(MORE.with_columns(dose=pl.col("age") / 50), "dose", [3], 2)]), "leverage"),
    ],
)
def test_a_change_that_would_show_somebody_is_refused(store, frame, reason):
    take_part(store, FIRST)
    with pytest.raises(InputError, match=reason):
        take_part(store, frame)


def test_each_earlier_job_counts_until_it_is_forgotten(store):
    take_part(store, FIRST), take_part(store, pl.concat([FIRST, MORE]))
    first, _ = History.of(store).jobs
    with pytest.raises(InputError, match=f"difference from job {first}") as refusal:
        take_part(store, ONE_MORE)
    assert "hold_back" in refusal.value.hint and first in refusal.value.hint
    assert len(take_part(store, ONE_MORE, forget=[first])) == 401


def test_new_rows_that_would_show_can_be_held_back(store):
    take_part(store, FIRST)
    assert take_part(store, ONE_MORE, hold_back=True).positions.tolist() == list(range(400))
    frame = one_of("ward", "west")
    assert take_part(store, frame, hold_back=True).positions.tolist() == list(range(len(frame) - 1))
    with pytest.raises(InputError, match="too small"):
        take_part(store, FIRST[1:], hold_back=True)


def test_the_same_table_under_other_guards_is_a_change_too(store):
    def stated(oldest):
        columns = {
            "age": {"low": 0, "high": oldest},
            "dose": {"low": 0, "high": 99},
            "ward": {"levels": ["east"]},
        }
        settings = AuthoritySettings(columns=columns, label={"levels": ["no", "yes"]})
        return as_stated(settings.columns, settings.label)

    take_part(store, FIRST, stated(120))
    with pytest.raises(InputError, match="1 row new or edited"):
        take_part(store, FIRST, stated(FIRST["age"].sort()[-2]))


def test_a_level_that_was_pooled_stays_pooled(store):
    frame = edited(FIRST, "ward", [0], pl.lit("attic"))
    other = table_of(edited(FIRST, "ward", range(20), pl.lit("attic")))
    take_part(store, frame)
    assert take_part(store, frame, agree({0: other.profile}, 3)).altered == {"ward": 1}


def test_rows_of_the_first_release_are_known_only_by_their_digest(store):
    Tag(digest=table_of(FIRST).digest, tag=new_token()).save(store)
    with pytest.raises(InputError, match=f"job {FIRST_RELEASE}"):
        take_part(store, ONE_MORE)
    take_part(store, FIRST), take_part(store, pl.concat([FIRST, MORE]))


@pytest.mark.parametrize("rows_elsewhere", [0, 20])
def test_a_small_group_that_the_first_release_may_have_treated_otherwise_is_refused(store, rows_elsewhere):
    frame, other = (edited(FIRST, "ward", range(rows), pl.lit("attic")) for rows in (1, rows_elsewhere))
    Tag(digest=table_of(frame).digest, tag=new_token()).save(store)
    with pytest.raises(InputError, match=f"job {FIRST_RELEASE}"):
        take_part(store, frame, agree({0: table_of(other).profile}, 3))


def test_the_means_of_two_models_do_not_give_one_more_row():
    frames = [people(2000, seat) for seat in range(3)]
    before, after = (
        Plain([first, *frames[1:]], "ill").train(model="linear")
        for first in (frames[0], pl.concat([frames[0], MORE[:1]]))
    )
    means = [model.encoding.words[0].shift for model in (before, after)]
    assert means[0] == means[1] == round(pl.concat(frames)["age"].mean(), 1)


def key_for(store, members, forgotten=()):
    """`members` is owner -> its events, and whether others cover it. Returns what each is assured of."""
    tags = dict.fromkeys(range(len(members)), new_token())
    deal = Deal.fresh([list(members)], b"", agree(dict.fromkeys(range(3), table_of(FIRST).profile), 3), tags)
    deal.succeed(store)
    assured = []
    for seat, (events, covered) in enumerate(members.values()):
        assured.append(owner_keys.admit(store, deal.id, seat, tags[seat], 1, forgotten).assured[0].varied)
        owner_keys.confirm(store, deal.id, seat, tags[seat], ClassRows(rows=[10, events], covered=covered))
    owner_keys.freeze(store, FrozenSet(job=deal.id, seats=list(range(len(members)))), forgotten)
    return assured


def test_small_groups_get_no_key_without_an_owner_that_hides_them(store):
    tags, counts = dict.fromkeys(range(4), new_token()), [20, 1, 0, 0]
    tables = [table_of(edited(FIRST, "ward", range(rows), pl.lit("attic"))) for rows in counts]
    agreement = agree({seat: table.profile for seat, table in enumerate(tables)}, 4)
    deal = Deal.fresh([list("abcd")], b"", agreement, tags)
    deal.succeed(store)
    for seat, table in enumerate(tables):
        covered = len(table.conform(agreement.schema, agreement.assured).thin) > 0
        owner_keys.confirm(store, deal.id, seat, tags[seat], ClassRows(rows=[10, 10], covered=covered))
    with pytest.raises(RefusedError, match="only a missing owner's rows can hide"):
        owner_keys.freeze(store, FrozenSet(job=deal.id, seats=[1, 2, 3]), [])
    assert owner_keys.freeze(store, FrozenSet(job=deal.id, seats=[0, 1, 2]), [])


def test_owners_that_join_or_leave_must_pass_the_guards_by_themselves(store):
    first = {"a": (10, False), "b": (10, False), "c": (10, True), "d": (1, False), "e": (10, False)}

    def without(gone):
        return {owner: member for owner, member in first.items() if owner != gone}

    assert all(key_for(store, first))
    job = Deal.load(store).id
    for members in (without("c"), without("d"), first | {"f": (1, False)}):
        with pytest.raises(RefusedError, match=f"joined or left since job {job}"):
            key_for(store, members)
    assert key_for(store, without("e") | {"f": (10, False)}) == [True] * 4 + [False]
    key_for(store, without("d"), [job, Deal.load(store).id])

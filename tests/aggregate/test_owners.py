"""Owners' tables that differ, and the guards for people who stand out."""

import datetime

import numpy as np
import polars as pl
import pytest

from protocols.aggregate.keys.schema_agreement import agree, as_stated
from protocols.aggregate.settings import AuthoritySettings
from runtime.errors import InputError, RefusedError
from tests.aggregate.plain import Plain, gaps, people, table_of


def owners(count=3):
    return [people(200, seat) for seat in range(count)]


def with_first(frame, column, count, value, rest=None):
    rest = pl.col(column) if rest is None else pl.lit(rest)
    return frame.with_columns(
        pl.when(pl.int_range(pl.len()) < count).then(pl.lit(value)).otherwise(rest).alias(column)
    )


def test_order_case_and_spaces_of_columns_and_levels_do_not_matter():
    frames = owners()
    expected = Plain(frames, "ill").train(rounds=8).coefficients
    frames[1] = frames[1].select("ill", "ward", "dose", "age").rename({"age": " AGE "})
    frames[2] = frames[2].with_columns(pl.col("ward", "ill").str.to_uppercase())
    assert Plain(frames, "ill").train(rounds=8).coefficients == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.rename({"dose": "mg"}), "it lacks 'dose'; the others lack 'mg'"),
        (lambda frame: frame.with_columns(dose=pl.col("ward")), "another type in 'dose'"),
        (lambda frame: frame.head(3), "3 rows are too few"),
        (lambda frame: with_first(frame.head(20), "age", 1, 1e6), "too few for its columns"),
        (lambda frame: with_first(frame, "ill", 1, "maybe"), "more than two classes"),
    ],
)
def test_a_table_that_does_not_fit_is_named(change, message):
    first, *others = owners()
    with pytest.raises(InputError, match=message):
        Plain([change(first), *others], "ill")


def test_labels_must_have_two_classes_between_the_owners():
    frames = owners()
    with pytest.raises(RefusedError, match="one class"):
        Plain([frame.with_columns(ill=pl.lit("no")) for frame in frames], "ill")
    frames[2] = frames[2].with_columns(pl.col("ill").replace({"yes": "y", "no": "n"}))
    with pytest.raises(RefusedError, match="more than two classes"):
        Plain(frames, "ill")
    with pytest.raises(InputError, match="neither of the job's two classes"):
        Plain(frames, "ill", on_time=2)
    numbered = [
        frame.with_columns(ill=(pl.col("ill") == "yes") + pl.lit(site % 2))
        for site, frame in enumerate(owners())
    ]
    with pytest.raises(RefusedError, match="more than two classes"):
        Plain(numbered, "ill")
    assert Plain(numbered, "ill", types={"ill": "number"}).train().kind == "linear"
    label = Plain(owners(), "ill", positive="no").train().encoding.label
    assert (label.positive, label.negative) == ("no", "yes")


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize(
    ("column", "value", "rest"),
    [("ward", "attic", None), ("ward", None, None), ("dose", None, None), ("dose", 1.0, 0.0)],
)
def test_a_rare_level_flag_or_number_leaves_no_trace(column, value, rest, rows):
    frames = [with_first(frame, column, 0, value, rest) for frame in owners()]
    frames[0] = with_first(frames[0], column, rows, value, rest)
    plain = Plain(frames, "ill")
    assert "attic" not in repr(plain.tables[0].profile)
    assert plain.rows[0].altered == {column: rows}
    for word in np.hstack([block for own in plain.rows for _, block in own.blocks()]):
        assert not 0 < np.count_nonzero(word != np.median(word)) < 10


@pytest.mark.parametrize(("column", "value", "rest"), [("ward", "attic", None), ("dose", 1.0, 0.0)])
def test_small_groups_are_kept_if_one_owner_has_ten_and_else_the_model_says_so(column, value, rest):
    frames = [with_first(frame, column, 4, value, rest) for frame in owners(6)]
    model = Plain(frames, "ill").train()
    assert model.guards.cells_changed == {column: 24}
    # Beside the hundreds in either ward, those few hardly matter.
    assert [f'"{column}" (24 cells)' in caution for caution in model.cautions] == [True] * (column == "dose")
    frames[3] = with_first(frames[3], column, 10, value, rest)
    model = Plain(frames, "ill").train()
    assert not model.guards.cells_changed and not model.cautions
    assert "dose" in model.standard_errors and model.level_rows.get("ward=attic", 30) == 30


def test_a_few_counts_at_each_owner_stay_as_they_are_and_a_few_amounts_need_bounds():
    def plain(*few):
        labels = pl.Series("ill", np.pad(few, (0, 200 - len(few))))
        return Plain([frame.with_columns(labels) for frame in owners(5)], "ill", types={"ill": "number"})

    counted = plain(1, 1, 3, 2, 1)
    model = counted.train(model="poisson")
    assert [rows.class_rows for rows in counted.rows] == [[10, 5]] * 5
    assert (model.events, model.guards.cells_changed) == (40, {})
    assert max(gaps(counted, model)) < 0.01
    assert plain(1, 1, 5000).rows[0].labels.max() == 9
    with pytest.raises(InputError, match="has no bounds"):
        plain(1200, 80, 310)


def test_bounds_do_not_follow_an_extreme_value_and_are_widened_by_noise():
    tables = [table_of(with_first(owners()[0], "dose", 10, top)) for top in (4100, 8100)]
    assert tables[0].profile == tables[1].profile
    highs = [agree({0: tables[0].profile}, 3).schema.columns[1].bounds[1] for _ in range(20)]
    assert len(set(highs)) == 20 and 8192 < min(highs) < max(highs) < 1.5 * 8192


@pytest.mark.parametrize("far", [[1e3], [-1e9, 1e5], [999_999] * 9])
@pytest.mark.parametrize("label", ["ill", "age"])
def test_numbers_that_dwarf_their_column_are_left_out_and_do_not_show_in_the_bounds(far, label):
    frames = owners()
    rest = frames[0]["age"][len(far) :]
    frames[0] = frames[0].with_columns(age=pl.concat([pl.Series(far, dtype=pl.Float64), rest]))
    plain = Plain(frames, label)
    assert plain.rows[0].positions.tolist() == list(range(len(far), 200))
    profile = plain.tables[0].profile
    assert max(map(abs, (profile.label if label == "age" else profile.columns[0]).bounds)) <= 128
    frames[0] = frames[0][len(far) :]
    model, expected = plain.train(rounds=8), Plain(frames, label).train(rounds=8)
    assert model.coefficients == pytest.approx(expected.coefficients, rel=1e-6)
    assert (model.rows, model.guards.rows_left_out) == (600 - len(far), len(far))


def test_leaving_out_leaves_no_small_group_behind():
    frames = [with_first(frame, "dose", 0, 0.0, 0.0) for frame in owners()]
    frames[0] = with_first(with_first(frames[0], "dose", 10, 1.0), "dose", 5, -1e6)
    assert not Plain(frames, "ill").rows[0].values[1].any()


def test_a_lone_number_that_others_vouch_for_is_held_to_their_bounds():
    frames = owners()
    frames[0] = with_first(frames[0], "dose", 1, 1e6, 0.0)
    plain = Plain(frames, "ill")
    assert plain.rows[0].values[1].max() == plain.agreement.schema.columns[1].bounds[1] < 100


def test_ten_numbers_that_all_differ_give_no_one_s_value_as_a_bound():
    few = pl.when(pl.int_range(pl.len()) < 10).then("dose")
    plain = Plain([frame.with_columns(few) for frame in owners()], "ill")
    assert plain.tables[0].profile.columns[1].bounds == []
    assert plain.rows[0].altered == {"dose": 10}


def test_underscores_matter_only_where_they_tell_two_columns_apart():
    frames = [frame.rename({"age": "q1_1", "dose": "q11", "ward": "home ward"}) for frame in owners()]
    expected = Plain(frames, "ill").train(rounds=8).coefficients
    frames[0] = frames[0].select("q11", "home ward", "q1_1", "ill").rename({"home ward": "Home_Ward"})
    assert Plain(frames, "ill").train(rounds=8).coefficients == pytest.approx(expected, rel=1e-6)


def test_empty_free_text_and_date_columns():
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(day) for day in range(1200)]
    frames = [people(1200, seat).with_columns(seen=pl.Series(days), blank=None) for seat in range(3)]
    frames = [frame.with_columns(note=pl.format("note {}", pl.int_range(1200))) for frame in frames]
    frames[0] = frames[0].with_columns(dose=None, note=pl.lit("none"))
    model = Plain(frames, "ill").train()
    kinds = {column.name: column.kind for column in model.encoding.feature_columns}
    assert kinds == {
        "age": "number",
        "dose": "number",
        "ward": "category",
        "seen": "date",
        "note": "category",
    }
    assert model.coefficients["dose"] < -0.1


def test_a_stated_schema_clips_and_refuses_bounds_that_lose_the_values():
    def conform(dose_high):
        columns = {
            "age": {"low": 40, "high": 60},
            "dose": {"low": 0, "high": dose_high},
            "ward": {"levels": ["east"]},
        }
        settings = AuthoritySettings(columns=columns, label={"levels": ["no", "yes"]})
        agreement = as_stated(settings.columns, settings.label)
        return table_of(owners()[0]).conform(agreement.schema, agreement.assured)

    rows = conform(100)
    assert (rows.values[0] == owners()[0]["age"].clip(40, 60).to_numpy()).all()
    assert rows.altered.keys() == {"age"}
    with pytest.raises(InputError, match='bounds of "dose" are far too wide'):
        conform(1e9)

"""The columns that stand beside a client's features: `data.weight` and `data.date`."""

import pytest

from protocols.tables.settings import DataSettings
from protocols.tables.table import Table
from runtime.errors import InputError

SETTINGS = DataSettings(id=["id"], label="bad", weight="Weight", date="opened")


def table(tmp_path, **cells):
    rows = [
        f"p{row};{row % 7},5;{row % 2};1.00{row % 3};{row % 9 + 13}/02/1970;13/01/2020" for row in range(30)
    ]
    for row, line in cells.items():
        rows[int(row[1:])] = line
    path = tmp_path / "bank.csv"
    path.write_text("\n".join(["id;ratio;bad;weight;opened;born", *rows]))
    return Table(path, SETTINGS, tmp_path, binned=True)


def test_they_are_no_features_and_follow_the_kept_rows_in_the_files_spelling(tmp_path):
    unlabelled, repeated = "p1;1,5;;;;", "p0;0,5;0;1.000;13/02/1970;13/01/2020"
    with table(tmp_path, r1=unlabelled, r2=repeated, r3="p3;1;1;0;16/02/1970;") as read:
        kept = [0, *range(3, 30)]
        assert [column.name for column in read.encoding.feature_columns] == ["ratio", "born"]
        assert read.weights.tolist() == [(1000 + row % 3) * (row != 3) for row in kept]
        assert read.days.tolist() == [43 + row % 9 for row in kept]


@pytest.mark.parametrize(
    ("cells", "error"),
    [
        ("-1;13/02/1970", '"Weight": the weight is negative'),
        (";13/02/1970", '"Weight": the value is missing'),
        ("heavy;13/02/1970", '"weight"'),
        ("2000000;13/02/1970", '"Weight": the weight is over 1,000 times the median'),
        ("1;", '"opened": the value is missing'),
    ],
)
def test_a_bad_cell_is_named_by_its_line(tmp_path, cells, error):
    with pytest.raises(InputError, match=f"line 6, column {error}"):
        table(tmp_path, r4=f"p4;1;0;{cells};")

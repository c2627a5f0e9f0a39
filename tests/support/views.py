"""Reading what a party received, and comparing orders."""

import numpy as np

from protocols.tables.settings import DataSettings
from protocols.tables.table import Table


def array(view, name, dtype):
    chunks = [next(iter(fields.values())) for _, message, fields in view if message == name]
    return np.concatenate([np.frombuffer(data, dtype).reshape(shape) for shape, data in chunks])


def field(view, name, key):
    [value] = [fields[key] for _, message, fields in view if message == name]
    return value


def encoded(path, label=None, binned=False):
    """The normalised ids and the cells of a file, in the file's order."""
    table = Table(path, DataSettings(id=["id"], label=label), path.parent, binned=binned)
    return table.ids.to_list(), np.concatenate(list(table.blocks()))


def positions_in(rows, among):
    places = {row.tobytes(): place for place, row in enumerate(among)}
    return np.array([places.get(row.tobytes(), -1) for row in rows])


def assert_unrelated(first, second):
    """Two orders of the same 100 or more things. Chance alone passes this but for one time in 10^9."""
    assert len(first) >= 100
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.6
    assert np.mean(np.argsort(first) == np.argsort(second)) < 0.2


def streams(view, name, dtype):
    """One array for each stream of that message."""
    ends = [at for at, (_, message, _) in enumerate(view) if message == f"{name}.end"]
    return [array(view[start:stop], name, dtype) for start, stop in zip([0, *ends], ends, strict=False)]


def outline(view):
    """Who sent what, and how much, with none of the contents of arrays."""
    return [
        (sender, kind, {key: value[0] for key, value in fields.items() if isinstance(value, list)})
        for sender, kind, fields in view
    ]

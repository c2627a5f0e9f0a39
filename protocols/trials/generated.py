"""Generated tables for experiments and benchmarks. Their randomness is seeded, and is no secret."""

from pathlib import Path

import numpy as np
import polars
from numpy.typing import NDArray

from protocols.roles import PROVIDER
from runtime.protocol.steps import seats_of
from runtime.sim.experiments.design import Point

ID, LABEL = "id", "label"
_CORRELATION = 0.8
_BLOCK_CELLS = 1 << 22


def features(draw: np.random.Generator, rows: int, columns: int) -> NDArray[np.float64]:
    """Unit variance, and a correlation of 0.8 between neighbours."""
    values = draw.standard_normal((columns, rows))
    for column in range(1, columns):
        values[column] = _CORRELATION * values[column - 1] + np.sqrt(1 - _CORRELATION**2) * values[column]
    return values.T


def as_columns(values: NDArray[np.float64], prefix: str) -> dict[str, NDArray[np.generic]]:
    """As raw data comes: every other column is an integer in the thousands, the rest have four decimals."""
    return {
        f"{prefix}{index}": column.round(4) if index % 2 else (5000 + 1000 * column).astype(np.int64)
        for index, column in enumerate(values.T)
    }


def labels(draw: np.random.Generator, scores: NDArray[np.float64]) -> NDArray[np.int64]:
    logits = 2 * scores / (scores.std() or 1) - 0.5
    return np.array(draw.random(len(scores)) < 1 / (1 + np.exp(-logits)), np.int64)


def _text(draw: np.random.Generator, rows: int, length: int) -> dict[str, polars.Series]:
    if not length:
        return {}
    letters = draw.integers(ord("a"), ord("z") + 1, (rows, length), np.uint8)
    return {"text": polars.Series(letters.view(f"S{length}")[:, 0]).cast(polars.String)}


def _provider_table(
    path: Path, prefix: str, ids: NDArray[np.int64], draw: np.random.Generator, point: Point
) -> NDArray[np.float64]:
    """Write it, and return what each row adds to the label's score."""
    weights, scores = draw.standard_normal(point.columns), np.zeros(point.rows)
    step = max(1, _BLOCK_CELLS // max(1, point.columns + point.text_bytes))
    with path.open("wb") as file:
        for start in range(0, point.rows, step):
            rows = slice(start, min(start + step, point.rows))
            values = features(draw, rows.stop - start, point.columns)
            scores[rows] = values @ weights
            block = {
                ID: ids[rows],
                **as_columns(values, prefix),
                **_text(draw, len(values), point.text_bytes),
            }
            polars.DataFrame(block).write_csv(file, include_header=not start)
    return scores


def two_tables(folder: Path, point: Point) -> list[object]:
    """Write client.csv and each provider's table, with 18-digit ids. Returns them as inputs of `init`.

    The first provider's columns are x0, x1..., and the second's x2_0, x2_1...
    """
    draw = np.random.default_rng(point.seed)
    paths = [folder / f"{seat}.csv" for seat in seats_of(PROVIDER, point.providers)]
    common = min(round(point.batch * point.overlap), point.rows)
    ids = 10**17 + draw.choice(8 * 10**17, point.rows + point.batch - common, replace=False)
    first = np.r_[_provider_table(paths[0], "x", ids, draw, point), np.zeros(point.batch - common)]
    people = draw.permutation(np.r_[draw.choice(point.rows, common, replace=False), point.rows : len(ids)])
    scores = first[people]
    for number, path in enumerate(paths[1:], 2):
        held, places = (draw.choice(among, common, replace=False) for among in (point.batch, point.rows))
        own_ids = 9 * 10**17 + draw.choice(10**17, point.rows, replace=False)
        own_ids[places] = ids[people[held]]
        scores[held] += _provider_table(path, f"x{number}_", own_ids, draw, point)[places]
    own = features(draw, point.batch, point.client_columns)
    outcome = labels(draw, scores + own @ draw.standard_normal(point.client_columns))
    polars.DataFrame({ID: ids[people], **as_columns(own, "z"), LABEL: outcome}).write_csv(
        folder / "client.csv"
    )
    files = [*(word for path in paths for word in ("--provider", path)), "--client", folder / "client.csv"]
    return [*files, "--id", ID, *(["--exact"] if point.exact else [])]


def labelled_tables(folder: Path, point: Point) -> list[object]:
    return [*two_tables(folder, point), "--label", LABEL]


def tables_to_train_on(folder: Path, point: Point) -> list[object]:
    """For a regression, unless the point sets `client.train.kind`."""
    return [*labelled_tables(folder, point), "--kind", "regression"]


def plain_join(folder: Path, providers: int = 1) -> polars.DataFrame:
    """The inner join with one provider, and the left join with several."""
    joined = polars.scan_csv(folder / "client.csv")
    for seat in reversed(seats_of(PROVIDER, providers)):
        joined = polars.scan_csv(folder / f"{seat}.csv").join(
            joined, on=ID, how="right" if providers > 1 else "inner"
        )
    return joined.collect(engine="streaming")

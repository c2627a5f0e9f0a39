"""The bytes that a service reserves for a training. `benchmarks/load.py` compares them with real peaks."""

from protocols.models.scorecard.fitting import KEPT_CELLS
from protocols.models.trees.plan import SEARCH_ROWS
from protocols.models.trees.shared import MATRIX_ENTRIES
from protocols.train.shape import Shape

STORED = 1 << 20
"""For a provider's half."""


def memory(shape: Shape) -> int:
    rows, sides = shape.rows, shape.sides.values()
    common = 1000 * rows + 40 * shape.task.slots
    if shape.task.is_regression:
        features = 1 + len(sides) + sum(side.features for side in sides)
        return common + 48 * rows * features + 1000 * features**2
    widths = [width for side in sides for width in side.widths]
    if shape.task.kind == "trees":
        return common + 9 * min(min(rows, SEARCH_ROWS) * sum(widths), MATRIX_ENTRIES) + 8 * rows * len(widths)
    return common + 48 * (rows * len(widths) + min(rows * len(widths), KEPT_CELLS))

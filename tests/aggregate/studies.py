"""Generated studies at several owners, for the accuracy tests and the benchmark."""

import numpy as np
import polars as pl

KINDS = ("alike", "unequal sizes", "unlike columns", "unlike rates", "unlike effects", "one class")
READING = {"logistic": {}, "poisson": {"own": {"exposure": "years"}}, "cox": {"own": {"time": "years"}}}
_SHARES = [0.4, 0.3, 0.15, 0.1, 0.05]


def study(seed, owners, rows, rate, kind="alike", columns=4, family="logistic"):
    """A frame for each owner: normal columns, perhaps a skewed one, a flag or a category, and `y`."""
    draw = np.random.default_rng(seed)
    slopes = (
        draw.normal(size=columns) * draw.choice([0.5, 1, 2]) / columns**0.5 / (1 + (family != "logistic"))
    )
    flagged, of_flag, of_level = draw.choice([0, 0.02, 0.05, 0.3]), draw.normal(), draw.normal(size=5) / 2
    skewed, levelled, frames = draw.random() < 0.3, draw.random() < 0.4, []
    for owner in range(owners):
        size = max(60, int(rows * draw.lognormal(-0.3, 0.9))) if kind == "unequal sizes" else rows
        numbers = draw.normal(size=(columns, size))
        if skewed:
            numbers[0] = np.exp(numbers[0] / 1.5) - 1.25
        numbers += (kind == "unlike columns") * draw.normal(0, 0.7, (columns, 1))
        table = {f"x{place}": column for place, column in enumerate(numbers)}
        scores = (slopes + (kind == "unlike effects") * draw.normal(0, 0.15, columns)) @ numbers
        scores += np.log(rate / (1 - rate)) - 0.3 + (kind == "unlike rates") * draw.normal(0, 0.5)
        if flagged:
            table["flag"] = (draw.random(size) < flagged) * 1
            scores += table["flag"] * (of_flag + (kind == "unlike effects") * draw.normal(0, 0.5))
        if levelled:
            codes = draw.choice(5, size, p=_SHARES)
            table["level"], scores = np.array(list("abcde"))[codes], scores + of_level[codes]
        followed = draw.uniform(0.2, 1.8, size)
        if family == "logistic":
            table["y"] = (draw.random(size) < 1 / (1 + np.exp(-scores))) * 1
        elif family == "poisson":
            table |= {"years": followed, "y": draw.poisson(followed * np.exp(scores))}
        else:
            event = draw.exponential(np.exp(-scores))
            table |= {
                "years": np.minimum(event, followed).round(1),
                "y": (event < followed) * 1,
            }  # With ties.
        table["y"] *= not (kind == "one class" and owner == 0)
        frames.append(pl.DataFrame(table))
    return frames

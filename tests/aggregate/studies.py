"""Generated studies at several owners, for the accuracy tests and the benchmark."""

import numpy as np
import polars as pl

KINDS = ("alike", "unequal sizes", "unlike columns", "unlike rates", "unlike effects", "one class")
READING = {"logistic": {}, "poisson": {"own": {"exposure": "years"}}, "cox": {"own": {"time": "years"}}}
_SHARES = [0.4, 0.3, 0.15, 0.1, 0.05]
_SHAPES = ["normal", "t3", "lognormal", "zeros", "flag", "count", "uniform"]
_TWISTS = ["none", "curved", "interaction", "frailty", "wrong labels", "odd owner", "shift", "spread"]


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


def _shaped(draw, shape, normal):
    return {
        "normal": normal,
        "t3": normal / np.sqrt(draw.chisquare(3, len(normal))),
        "lognormal": np.exp(normal) / 2,
        "zeros": (normal - 1).clip(0) * 3,
        "flag": normal > 1.3,
        "count": draw.poisson(np.exp(normal / 2)),
        "uniform": np.tanh(normal),
    }[shape]


def awkward_study(seed):
    """The frames and the family. Columns are correlated and heavy-tailed, and the model is mostly wrong."""
    draw = np.random.default_rng(10_000 + seed)
    family = draw.choice(["logistic"] * 4 + ["poisson"] * 2 + ["cox"])
    owners, total = draw.choice([3, 3, 4, 6, 12, 30]), draw.choice([1500, 4000, 10_000, 30_000])
    total = min(total, 4000) if family == "cox" else total
    rate, columns = draw.choice([0.02, 0.1, 0.3, 0.5, 0.85]), draw.choice([1, 2, 3, 6, 12])
    correlation, shapes = draw.choice([0, 0.6, 0.95]), draw.choice(_SHAPES, columns)
    slopes = draw.normal(size=columns) * draw.choice([0.3, 1, 3]) / columns**0.5
    slopes /= 1 if family == "logistic" else 3
    twist, shares, frames = draw.choice(_TWISTS), draw.dirichlet(np.full(owners, draw.choice([1, 20]))), []
    for owner, size in enumerate(np.maximum(shares * total, 80).astype(int)):
        normals = correlation**0.5 * draw.normal(size=size)
        normals = normals + (1 - correlation) ** 0.5 * draw.normal(size=(columns, size))
        normals += draw.normal(0, 0.4, (columns, 1)) if twist == "shift" else 0
        normals *= draw.lognormal(0, 0.4, (columns, 1)) if twist == "spread" else 1
        numbers = np.array([_shaped(draw, *pair) for pair in zip(shapes, normals, strict=True)], float)
        scores = slopes @ numbers
        scores += {"curved": 0.3 * normals[0] ** 2, "interaction": 0.6 * normals[0] * normals[-1]}.get(
            twist, 0
        )
        scores += draw.normal(size=size) if twist == "frailty" else 0
        scores *= draw.choice([0, 0.5, 1.5]) if twist == "odd owner" and owner == 0 else 1
        scores, followed = scores + np.log(rate / (1 - rate)) - 0.3, draw.uniform(0.1, 2, size)
        table = {f"x{place}": column for place, column in enumerate(numbers)}
        if family == "logistic":
            events = draw.random(size) < 1 / (1 + np.exp(-scores))
            table["y"] = (events ^ ((draw.random(size) < 0.02) & (twist == "wrong labels"))) * 1
        elif family == "poisson":
            table |= {"years": followed, "y": draw.poisson(followed * np.exp(scores.clip(max=4)))}
        else:
            event = draw.exponential(np.exp(-scores.clip(-20, 20)))
            table |= {"years": np.minimum(event, followed).round(2), "y": (event < followed) * 1}
        frames.append(pl.DataFrame(table))
    return frames, family

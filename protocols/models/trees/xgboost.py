"""An owner's trees as a model in XGBoost's JSON, whose prediction from raw columns is the partial score."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from protocols.models.trees.forest import Forest, Split, Tree
from protocols.tables.encode.encoding import MISSING, Column, Encoding
from protocols.tables.encode.expanding import level_bins
from protocols.tables.parse.spelling import missing_codes
from protocols.tables.settings import DataSettings

_LOWEST, _HIGHEST = np.finfo(np.float32).min, np.finfo(np.float32).max
_STAND_IN = -1e30
_NO_PARENT = 2**31 - 1
_NODE: dict[str, Any] = {
    "left_children": -1,
    "right_children": -1,
    "parents": _NO_PARENT,
    "split_indices": 0,
    "split_type": 0,
    "split_conditions": 0.0,
    "default_left": 1,
    "base_weights": 0.0,
    "loss_changes": 0.0,
    "sum_hessian": 0.0,
}
Codes = Mapping[str, float]
"""The number that stands for each of a column's missing codes."""


def _runs(split: Split, column: Column, codes: Codes) -> list[tuple[float, int]]:
    """The number line as (start, side) of each run that goes one way. A missing value is in the first."""
    edges = np.clip(column.edges, _LOWEST, _HIGHEST).astype(np.float32)
    special = {np.float32(value): MISSING + 1 + column.missing.index(text) for text, value in codes.items()}
    runs = [(-np.inf, split.right >> MISSING & 1)]
    for start in sorted({_LOWEST, *edges, *special, *(np.nextafter(own, _HIGHEST) for own in special)}):
        place = special.get(start, column.first_interval + int(np.searchsorted(edges, start, "right")))
        if (side := split.right >> place & 1) != runs[-1][1]:
            runs.append((float(start), side))
    return runs


class _Nodes:
    """An oblivious tree, unfolded. A split at which a missing code goes its own way takes several nodes."""

    def __init__(self, tree: Tree, scale: float, columns: list[Column], codes: Mapping[str, Codes]) -> None:
        self._tree, self._scale, self._columns = tree, scale, columns
        self._runs = [_runs(own, columns[own.column], codes[columns[own.column].name]) for own in tree.splits]
        self._nodes, self._sets = list[dict[str, Any]](), dict[int, list[int]]()
        self._add(0, 0, 1)

    def _add(self, level: int, leaf: int, share: float, first_run: int = 0) -> int:
        """The subtree for the leaves whose lowest bits are `leaf`, with this share of their mass."""
        tree, number = self._tree, len(self._nodes)
        if level == len(tree.splits):
            value, mass = self._scale * tree.leaves[leaf], share * max(tree.masses[leaf], 1e-3)
            self._nodes.append(
                _NODE | {"split_conditions": value, "base_weights": value, "sum_hessian": mass}
            )
            return number
        split, runs = tree.splits[level], self._runs[level]
        column, sides = self._columns[split.column], [side for _, side in runs]

        def below(side: int, copies: int = 1) -> int:
            return self._add(level + 1, leaf | side << level, share / copies)

        if column.kind == "category":
            left = split.right >> MISSING & 1
            ways = split.sides(level_bins(np.arange(len(column.categories) + 1.0), column))
            if (ways == left).all():
                return below(left)
            self._sets[number] = np.flatnonzero(ways != left).tolist()
            self._nodes.append(node := _NODE | {"split_type": 1})
            children = below(left), below(1 - left)
        else:
            side = sides[first_run]
            if first_run + 1 == len(runs):
                return below(side, sides.count(side))
            self._nodes.append(node := _NODE | {"split_conditions": runs[first_run + 1][0]})
            children = below(side, sides.count(side)), self._add(level, leaf, share, first_run + 1)
        node.update(left_children=children[0], right_children=children[1], split_indices=split.column)
        for child in children:
            self._nodes[child]["parents"] = number
            node["sum_hessian"] += self._nodes[child]["sum_hessian"]
        return number

    def document(self, position: int) -> dict[str, Any]:
        """XGBoost takes a right child to follow its sibling, so the nodes are put in breadth-first order."""
        order = [0]
        for number in order:
            node = self._nodes[number]
            order += [node["left_children"], node["right_children"]] * (node["left_children"] >= 0)
        renumbered = {old: new for new, old in enumerate(order)}
        fields = {name: [self._nodes[number][name] for number in order] for name in _NODE}
        for name in ("left_children", "right_children", "parents"):
            fields[name] = [renumbered.get(number, number) for number in fields[name]]
        sets = {renumbered[number]: self._sets[number] for number in order if number in self._sets}
        sizes = [len(own) for own in sets.values()]
        return fields | {
            "id": position,
            "categories": [code for own in sets.values() for code in own],
            "categories_nodes": list(sets),
            "categories_segments": np.cumsum([0, *sizes])[:-1].tolist(),
            "categories_sizes": sizes,
            "tree_param": {
                "num_deleted": "0",
                "num_feature": str(len(self._columns)),
                "num_nodes": str(len(order)),
                "size_leaf_vector": "1",
            },
        }


def _codes(column: Column, settings: DataSettings) -> Codes:
    """A code that is no number gets a stand-in."""
    return {
        code.text: _STAND_IN * (1 + column.missing.index(code.text)) if code.value is None else code.value
        for code in missing_codes(column.name, column.kind, settings, column)
        if code.text in column.missing and column.kind != "category"
    }


def model_text(forest: Forest, encoding: Encoding, settings: DataSettings) -> str:
    columns = encoding.feature_columns
    codes = {column.name: _codes(column, settings) for column in columns}
    trees = [_Nodes(own, forest.scale, columns, codes).document(at) for at, own in enumerate(forest.trees)]
    attributes = {
        "categories": {column.name: column.categories for column in columns if column.kind == "category"},
        "missing_codes": {name: own for name, own in codes.items() if own},
    }
    model = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(len(trees) + 1)),
        "tree_info": [0] * len(trees),
        "trees": trees,
    }
    learner = {
        "attributes": {name: json.dumps(value) for name, value in attributes.items()},
        "feature_names": [column.name.translate({ord(own): "_" for own in "[]<"}) for column in columns],
        "feature_types": ["c" if column.kind == "category" else "float" for column in columns],
        "gradient_booster": {"name": "gbtree", "model": model},
        "learner_model_param": {
            "base_score": repr(forest.start),
            "boost_from_average": "0",
            "num_class": "0",
            "num_feature": str(len(columns)),
            "num_target": "1",
        },
        "objective": {"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}},
    }
    return json.dumps({"learner": learner, "version": [2, 1, 0]}, ensure_ascii=False)  # It reads no \u.

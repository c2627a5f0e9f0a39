"""A Waksman network on any number of wires, laid out in place, and its routing.

A network of n wires, with c = ceil(n / 2), is: switches between wires i and i + c; a network on the first
c wires; a network on the rest; and those switches again, less the last if n is even. That is the order
in which switches are numbered. A sub-network is a contiguous range, so large ones run block by block.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from protocols.crypto.kernels import kernel, reads, writes


class Split(NamedTuple):
    top: int
    """Wires of the first sub-network, and the distance between the two wires of an outer switch."""
    entering: int
    leaving: int


def split(wires: int) -> Split:
    return Split((wires + 1) // 2, wires // 2, (wires - 1) // 2)


def switch_count(wires: int) -> int:
    depth = (wires - 1).bit_length()
    return wires * depth - (1 << depth) + 1


@lru_cache(maxsize=64)
def switch_wires(wires: int) -> NDArray[np.int32]:
    """The two wires of each switch, in order."""
    if wires < 2:
        return np.empty((0, 2), np.int32)
    top, entering, leaving = split(wires)
    outer = np.arange(entering, dtype=np.int32)[:, None] + np.array([0, top], np.int32)
    return np.concatenate([outer, switch_wires(top), switch_wires(wires - top) + top, outer[:leaving]])


@kernel(
    writes("int32"), writes("int32"), writes("int32"), reads("int64"), writes("uint8"), writes("int64", 2)
)
def _route(
    sources: NDArray[np.int32],
    targets: NDArray[np.int32],
    inner: NDArray[np.int32],
    powers: NDArray[np.int64],
    crossed: NDArray[np.uint8],
    stack: NDArray[np.int64],
) -> None:
    depth = 1
    while depth:
        depth -= 1
        start, wires, first, switches = stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3]
        if wires == 2:
            crossed[first] = sources[start]
            continue
        top, entering, leaving = (wires + 1) // 2, wires // 2, (wires - 1) // 2
        last = first + switches - leaving
        for output in range(wires):
            targets[start + sources[start + output]] = output
            inner[start + output] = -1
        # The two wires of a switch must use different sub-networks. Follow each chain of such pairs,
        # starting with the output that has no switch and so must come from the first sub-network.
        for output in range(top - 1, -1, -1):
            exit_switch = output
            while inner[start + exit_switch] < 0:
                source = sources[start + output]
                lower = source >= top
                entry_switch = source - top * lower
                inner[start + exit_switch] = entry_switch
                if exit_switch < leaving:
                    crossed[last + exit_switch] = output >= top
                if entry_switch == entering:
                    break
                crossed[first + entry_switch] = lower
                other = targets[start + entry_switch + top * (1 - lower)]
                lower = other >= top
                exit_switch = other - top * lower
                inner[start + top + exit_switch] = entry_switch
                output = exit_switch + top * (1 - lower)
        for wire in range(start, start + wires):
            sources[wire] = inner[wire]
        level = 0
        while powers[level] < top:
            level += 1
        top_switches = top * level - powers[level] + 1
        if entering > 1:
            stack[depth, 0], stack[depth, 1] = start + top, entering
            stack[depth, 2], stack[depth, 3] = (
                first + entering + top_switches,
                last - first - entering - top_switches,
            )
            depth += 1
        stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3] = (
            start,
            top,
            first + entering,
            top_switches,
        )
        depth += 1


def route(permutation: NDArray[np.integer]) -> NDArray[np.uint8]:
    """Which switches to cross, so that output i is input `permutation[i]`."""
    wires = len(permutation)
    crossed = np.zeros(switch_count(wires), np.uint8)
    if wires > 1:
        sources = permutation.astype(np.int32)
        stack = np.zeros((64, 4), np.int64)
        stack[0] = 0, wires, 0, len(crossed)
        _route(sources, np.empty_like(sources), np.empty_like(sources), 1 << np.arange(32), crossed, stack)
    return crossed

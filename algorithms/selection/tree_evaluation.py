"""Decision trees, evaluated with one bit per row, so that one vector instruction takes 256 rows.

Leaves are numbered from left to right, and each inner node has the number k of the first leaf of its right
branch. Its mask marks the rows that end in leaf k or later. The Gray code of k differs from that of k − 1 in
one bit, so the exclusive or of these masks gives the Gray code of each row's leaf. The codes of a group of
trees index one table of their summed leaf values.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from framework.jit.elementary import INFINITY, NAN
from framework.jit.kernels import helper, kernel

_WORDS, _WORD_BITS = 64, 32  # of a mask. Row r of a block is bit r // _WORDS of word r % _WORDS
_BLOCK_SIZE = _WORDS * _WORD_BITS
_INDEX_BITS = 16  # of a group's table index
_SHARED_INDEX_BITS = 10  # if the group has several trees, so that its table stays in the cache
_GROUPS_PER_PASS = 4
MAX_LEAF_COUNT = 2**_INDEX_BITS  # of one tree
# The masks of a block: those of the index bits, two constant ones, the conditions', and one for each depth.
_NO_ROWS, _ALL_ROWS, _FIRST_CONDITION = range(
    _GROUPS_PER_PASS * _INDEX_BITS, _GROUPS_PER_PASS * _INDEX_BITS + 3
)
# For each step of a 16 × 16 bit transposition: the distance of the bits that it swaps, and the lower ones.
_TRANSPOSITION = ((8, 0x00FF00FF), (4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555))


class Condition(NamedTuple):
    """Rows with `feature` ≥ `cut` take the right branch."""

    feature: int
    is_missing_right: bool
    cut: float


@dataclass(frozen=True)
class Tree:
    """Lists by node, from the root. A leaf's `left` is −1."""

    class_index: int
    left: Sequence[int]
    right: Sequence[int]
    conditions: Sequence[Condition]
    leaf_values: Sequence[float]


@helper
def _fill_condition(mask: np.ndarray, values: np.ndarray, cut: float) -> None:
    for word in range(_WORDS):
        bits = np.uint32(0)
        for bit in range(_WORD_BITS - 1, -1, -1):
            bits = np.uint32(bits + bits + np.uint32(values[bit * _WORDS + word] >= cut))
        mask[word] = bits


@helper
def _transpose_indices(masks: np.ndarray, first: int) -> None:
    """Turn 16 masks of index bits into the indices, with those of rows r and r + 16·`_WORDS` in one word."""
    for distance, lower_bits in _TRANSPOSITION:
        shift, selection = np.uint32(distance), np.uint32(lower_bits)
        for bit in range(first, first + _INDEX_BITS):
            if not bit & distance:
                for word in range(_WORDS):
                    low, high = np.uint64(bit * _WORDS + word), np.uint64((bit + distance) * _WORDS + word)
                    swapped = np.uint32(np.uint32(masks[low] >> shift) ^ masks[high]) & selection
                    masks[high] ^= swapped
                    masks[low] ^= np.uint32(swapped) << shift


@kernel
def _accumulate_margins(
    features: np.ndarray, margins: np.ndarray, mask_count: int,
    inputs: np.ndarray, cuts: np.ndarray, steps: np.ndarray, passes: np.ndarray, tables: np.ndarray,
) -> None:  # fmt: skip
    masks, values = np.zeros(mask_count * _WORDS, np.uint32), np.zeros(_BLOCK_SIZE, np.float32)
    for word in range(_WORDS):
        masks[_ALL_ROWS * _WORDS + word] = 2**_WORD_BITS - 1
    indices, sums = masks.view(np.uint16), np.zeros((len(margins), _BLOCK_SIZE), np.float32)
    for start in range(0, features.shape[1], _BLOCK_SIZE):
        count = min(_BLOCK_SIZE, features.shape[1] - start)
        for condition in range(len(cuts)):
            if not condition or inputs[condition] != inputs[condition - 1]:
                feature, is_missing_right = divmod(inputs[condition], 2)
                column, missing = features[feature, start:], INFINITY if is_missing_right else NAN
                for row in range(count):
                    values[row] = missing if math.isnan(column[row]) else column[row]
            _fill_condition(masks[(_FIRST_CONDITION + condition) * _WORDS :], values, cuts[condition])
        first_step = 0
        for index in range(len(passes)):
            class_index, stop_step = passes[index, 0], passes[index, 1]
            for word in range(_NO_ROWS * _WORDS):
                masks[word] = 0
            for step in range(first_step, stop_step):
                lower, upper, right = steps[step, 0], steps[step, 1], steps[step, 2]
                output, index_bit = steps[step, 3], steps[step, 4]
                for word in range(_WORDS):
                    at = np.uint64(word)
                    node_mask = masks[upper + at] | (masks[lower + at] & masks[right + at])
                    masks[output + at] = node_mask
                    masks[index_bit + at] ^= node_mask
            first_step = stop_step
            for group in range(_GROUPS_PER_PASS):
                _transpose_indices(masks, group * _INDEX_BITS)
            first, second = tables[passes[index, 2] :], tables[passes[index, 3] :]
            third, fourth = tables[passes[index, 4] :], tables[passes[index, 5] :]
            for row in range(_BLOCK_SIZE):
                sums[class_index, row] += (first[indices[row]] + second[indices[_BLOCK_SIZE + row]]) + (
                    third[indices[2 * _BLOCK_SIZE + row]] + fourth[indices[3 * _BLOCK_SIZE + row]]
                )
        for class_index in range(len(margins)):
            for row in range(count):
                position = np.uint64(2 * (row % (_BLOCK_SIZE // 2)) + row // (_BLOCK_SIZE // 2))
                margins[class_index, np.uint64(start + row)] += sums[class_index, position]
                sums[class_index, position] = 0


class TreeProgram:
    """The mask operations and the tables of some trees."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        conditions = sorted(
            {
                condition
                for tree in trees
                for condition, left in zip(tree.conditions, tree.left, strict=True)
                if left >= 0
            }
        )
        self._condition_masks = {
            condition: _FIRST_CONDITION + index for index, condition in enumerate(conditions)
        }
        self._mask_count = self._first_node_mask = _FIRST_CONDITION + len(conditions)
        self._steps: list[tuple[int, ...]] = []
        tables, table_size, passes = [np.zeros(1, np.float32)], 1, []
        for class_index in sorted({tree.class_index for tree in trees}):
            groups = list(_group_trees([tree for tree in trees if tree.class_index == class_index]))
            for first in range(0, len(groups), _GROUPS_PER_PASS):
                table_starts = [0] * _GROUPS_PER_PASS  # a missing group adds the zero at the start
                for slot, group in enumerate(groups[first : first + _GROUPS_PER_PASS]):
                    tables.append(self._add_group(group, slot * _INDEX_BITS))
                    table_starts[slot], table_size = table_size, table_size + len(tables[-1])
                passes.append((class_index, len(self._steps), *table_starts))
        self._arrays: tuple[Any, ...] = (
            np.array(
                [2 * condition.feature + condition.is_missing_right for condition in conditions], np.int64
            ),
            np.array([condition.cut for condition in conditions], np.float32),
            np.array(self._steps, np.uint64).reshape(-1, 5) * np.uint64(_WORDS),
            np.array(passes, np.int64).reshape(-1, 2 + _GROUPS_PER_PASS),
            np.concatenate(tables),
        )

    def accumulate_margins(self, features: np.ndarray, margins: np.ndarray) -> None:
        """Add the trees' values to `margins`, which has a row per class. `features` has one per feature."""
        _accumulate_margins(
            np.ascontiguousarray(features, np.float32), margins, self._mask_count, *self._arrays
        )

    def _add_group(self, trees: Sequence[Tree], first_bit: int) -> np.ndarray:
        """Add the steps of `trees`, and return their table."""
        table = np.zeros(1, np.float32)
        for tree in trees:
            leaf_values = self._add_tree(tree, first_bit)
            numbers, by_code = np.arange(len(leaf_values)), np.zeros(2 ** _count_index_bits(tree), np.float32)
            by_code[numbers ^ (numbers >> 1)] = leaf_values
            table, first_bit = np.add.outer(by_code, table).ravel(), first_bit + _count_index_bits(tree)
        return table

    def _add_tree(self, tree: Tree, first_bit: int) -> list[float]:
        """Add a step for each inner node, and return the leaf values from left to right."""
        leaf_counts = [1] * len(tree.left)
        for node in reversed(range(len(tree.left))):
            if tree.left[node] >= 0:
                leaf_counts[node] = leaf_counts[tree.left[node]] + leaf_counts[tree.right[node]]
        leaf_values: list[float] = []
        # A node's rows are those in the mask `lower` and not in `upper`.
        pending = [(0, _ALL_ROWS, _NO_ROWS, self._first_node_mask)]
        while pending:
            node, lower, upper, output = pending.pop()
            if tree.left[node] < 0:
                leaf_values.append(tree.leaf_values[node])
                continue
            number = len(leaf_values) + leaf_counts[tree.left[node]]
            index_bit = first_bit + (number & -number).bit_length() - 1
            self._steps.append(
                (lower, upper, self._condition_masks[tree.conditions[node]], output, index_bit)
            )
            self._mask_count = max(self._mask_count, output + 1)
            pending += [
                (tree.right[node], output, upper, output + 1),
                (tree.left[node], lower, output, output + 1),
            ]
        return leaf_values


def _count_index_bits(tree: Tree) -> int:
    return (tree.left.count(-1) - 1).bit_length()


def _group_trees(trees: Sequence[Tree]) -> Iterator[list[Tree]]:
    group: list[Tree] = []
    for tree in trees:
        if group and sum(map(_count_index_bits, [*group, tree])) > _SHARED_INDEX_BITS:
            yield group
            group = []
        group.append(tree)
    yield group

"""The branches of a TTree."""

import bisect
import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import awkward as ak
import uproot

from algorithms.persistency.inputs import describe_error
from algorithms.persistency.readers.baskets import Baskets, is_plain
from algorithms.persistency.readers.tables import UnreadableBranchError, describe_branch
from algorithms.persistency.schemas.branch import Branch
from framework.errors import SprucerError

_IS_REFERENCED = 1 << 4  # TObject::kIsReferenced


def get_branch_path(branch: Any) -> tuple[str, ...]:
    """Return ("Jet", "PT") for Delphes's `Jet/Jet.PT`. A second split object of the same name is "Jet2"."""
    names, outermost = [], branch
    while isinstance(branch, uproot.TBranch):
        # A member's name ends in its array dimensions, but a top-level `w[0]` is a name of its own.
        is_member = isinstance(branch.parent, uproot.TBranch)
        names.append((branch.name.partition("[")[0] if is_member else branch.name).rstrip("."))
        outermost, branch = branch, branch.parent
    top, leaf = names[-1], names[0]
    if outermost.branches:
        occurrence = [sibling.name for sibling in branch.branches[: outermost.index + 1]].count(
            outermost.name
        )
        unique_top = top if occurrence == 1 else f"{top}{occurrence}"
        member = leaf.removeprefix(f"{top}.").replace(".", "_")
        return (unique_top,) if len(names) == 1 else (unique_top, member)
    top, _, leaf = top.partition(".")
    return (top, leaf.replace(".", "_")) if leaf else (top,)


class TTreeReader:
    def __init__(self, tree: Any, path: Path) -> None:
        self._tree, self._path = tree, path
        self._leaves: dict[tuple[str, ...], tuple[Any, str | None]] = {}  # with the member of a leaf list
        self.branches: list[Branch] = []
        for leaf in (leaf for leaf in tree.itervalues(recursive=True) if not leaf.branches):
            for branch, member in _describe_leaf(leaf):
                while branch.path in self._leaves:
                    branch = replace(branch, path=(*branch.path[:-1], f"{branch.path[-1]}_"))
                self._leaves[branch.path] = leaf, member
                self.branches.append(branch)
        self._baskets: dict[tuple[str, ...], Baskets | None] = {}

    def list_clusters(self) -> list[tuple[int, int]]:
        entry_count = int(self._tree.num_entries)
        edges = [set(_list_basket_edges(leaf)) for leaf, _ in self._leaves.values()]
        common_edges = {0, entry_count} | {
            edge for edge in set.intersection(*edges or [set()]) if edge < entry_count
        }
        entry_size = self._tree.member("fTotBytes") / max(entry_count, 1)
        return [
            (int(stop - start), int((stop - start) * entry_size))
            for start, stop in itertools.pairwise(sorted(common_edges))
        ]

    def read_branch(self, branch: Branch, start: int, stop: int) -> ak.Array:
        leaf, member = self._leaves[branch.path]
        edges = leaf.entry_offsets
        try:
            array = leaf.array(entry_start=start, entry_stop=stop, array_cache=None)
        except SprucerError:
            raise
        except Exception as error:
            # If the baskets decompress, the fault is in their interpretation and not in the file.
            for index in range(
                max(bisect.bisect_right(edges, start) - 1, 0),
                min(bisect.bisect_left(edges, stop), leaf.num_baskets),
            ):
                leaf.basket(index)
            if leaf.classname == "TBranch" and not branch.needs_probe:
                raise
            raise UnreadableBranchError(describe_error(error)) from None
        if leaf.name.endswith(".fBits") and branch.is_list and ak.any(array & _IS_REFERENCED):
            raise UnreadableBranchError("the bits of a referenced object take six bytes, and it reads four")
        return array if member is None else array[member]

    def find_baskets(self, branch: Branch) -> Baskets | None:
        """Return the baskets of `branch`, if it holds plain numbers."""
        if branch.path not in self._baskets:
            leaf = self._leaves[branch.path][0]
            self._baskets[branch.path] = Baskets(leaf, self._path) if is_plain(leaf) else None
        return self._baskets[branch.path]


def _list_basket_edges(leaf: Any) -> list[int]:
    try:
        return list(leaf.entry_offsets)
    except ValueError:  # the baskets of an unreadable branch need not add up to its entries
        return []


def _describe_leaf(leaf: Any) -> Iterator[tuple[Branch, str | None]]:
    path = get_branch_path(leaf)
    if leaf.num_entries < leaf.tree.num_entries:
        cause = f"it has {leaf.num_entries:.0f} entries, and its tree {leaf.tree.num_entries:.0f}"
        yield Branch(leaf.name, path, unreadable=cause), None
        return
    try:
        interpretation, counter = leaf.interpretation, _get_counter_name(leaf)
        item = interpretation.content if isinstance(interpretation, uproot.AsJagged) else interpretation
        is_list = item is not interpretation
        if type(item) is uproot.AsDtype and item.to_dtype.kind in "biuf":
            needs_probe = leaf.classname != "TBranch" and path[-1].endswith("fBits")  # its size varies
            yield Branch(leaf.name, path, is_list, item.to_dtype, counter, needs_probe=needs_probe), None
        elif type(item) is uproot.AsDtype and item.to_dtype.names and len(path) == 1:
            for member in item.to_dtype.names:
                dtype = item.to_dtype[member]
                name = f"{leaf.name}.{member}"
                yield Branch(name, (*path, member), is_list, None if dtype.shape else dtype, counter), member
        else:
            branch = describe_branch(leaf.name, path, interpretation.awkward_form(leaf.file).type, counter)
            yield replace(branch, needs_probe=True), None
    except SprucerError:
        raise
    except Exception as error:
        yield (
            Branch(leaf.name, path, unreadable=f"uproot cannot interpret it ({describe_error(error)})"),
            None,
        )


def _get_counter_name(leaf: Any) -> str:
    """For a member of a split object, uproot's `count_branch` is wrongly its first sibling."""
    if leaf.count_branch is None:
        return ""
    return str(leaf.count_branch.name if leaf.classname == "TBranch" else leaf.count_leaf.member("fName"))

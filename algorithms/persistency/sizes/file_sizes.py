"""Every byte of a ROOT file, by collection and by column, from metadata alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from algorithms.persistency.inputs import (
    ROOT_MAGIC,
    convert_read_errors,
    expand_paths,
    open_root,
    read_magic_bytes,
    require_distinct,
)
from algorithms.persistency.pages import iter_pages
from algorithms.persistency.readers.baskets import count_written_baskets
from algorithms.persistency.readers.external_file import create_reader
from algorithms.persistency.readers.tables import list_table_names
from algorithms.persistency.readers.ttree import get_branch_path
from algorithms.persistency.schemas.branch import index_branches
from algorithms.persistency.schemas.registry import choose_schema
from algorithms.persistency.sizes.shared_tables import split_shared_tables
from algorithms.persistency.stream.reader import StreamFile, is_stream_file
from framework.config.results import merge_results
from framework.errors import InputError, format_suggestion, shorten_path
from framework.locations import parse_location

OTHER_TREES = "(other trees)"
_LENGTHS = "(lengths)"

type _Locations = dict[tuple[str, ...], tuple[str, str]]  # the collection and the column, by branch path


@dataclass
class _Column:
    path: tuple[str, ...]
    bytes: int = 0
    uncompressed: int = 0
    objects: int | None = None  # if the metadata has the count


def file_sizes(paths: Sequence[str | Path], tree: str | None = None) -> dict[str, Any]:
    """What summary.json holds for a stream: `bytes` is the collections' bytes plus `overhead_bytes`.

    Events are those of `tree`: by default the one called Events, or else the largest.
    """
    total: dict[str, Any] = {}
    for path in require_distinct(expand_paths([parse_location(path) for path in paths])):
        if read_magic_bytes(path) != ROOT_MAGIC:
            raise InputError(f"{shorten_path(path)}: this is not a ROOT file.")
        with convert_read_errors(path):
            total = merge_results(total, _measure_file(path, tree))
    for collection in total["collections"].values():
        if collection.pop("uncounted"):
            collection["objects"] = None
        collection["columns"] = _sort_by_size(collection["columns"])
    return total | {"collections": _sort_by_size(total["collections"])}


def _sort_by_size(entries: dict[str, Any]) -> dict[str, Any]:
    return dict(sorted(entries.items(), key=lambda item: -item[1]["bytes"]))


def _measure_file(path: Path, tree: str | None) -> dict[str, Any]:
    directory = open_root(path)
    tables = {name: directory[name] for name in list_table_names(directory)}
    if not tables:
        raise InputError(f"{shorten_path(path)}: the file holds no TTree or RNTuple.")
    columns = {
        name: list(
            _iter_rntuple_columns(table)
            if hasattr(table, "page_link_list")
            else _iter_tree_columns(table, directory.key(name))
        )
        for name, table in tables.items()
    }
    event_tree = tree or max(
        tables, key=lambda name: (name.lower() == "events", sum(column.bytes for column in columns[name]))
    )
    if event_tree not in tables:
        raise InputError(
            f"{shorten_path(path)}: there is no tree '{event_tree}'. {format_suggestion(event_tree, tables)}"
        )
    is_stream = is_stream_file(directory)
    groups = _group_columns(
        columns[event_tree], {} if is_stream else _locate_branches(tables[event_tree], path)
    )
    for name in tables.keys() - {event_tree}:
        sizes = (
            sum(column.bytes for column in columns[name]),
            sum(column.uncompressed for column in columns[name]),
        )
        groups[OTHER_TREES][name] = _Column((name,), *sizes)
    collections = {name: _summarize_collection(members) for name, members in groups.items()}
    if is_stream:
        metadata = StreamFile(path, directory).metadata
        collections = split_shared_tables(collections, metadata)
        for name, known in metadata.compute_collection_sizes().items():
            collections[name] = collections.get(name, _summarize_collection({})) | {
                "objects": known["objects"],
                "uncounted": 0,
            }
    size = path.stat().st_size
    return {
        "events": int(tables[event_tree].num_entries),
        "bytes": size,
        "overhead_bytes": size - sum(collection["bytes"] for collection in collections.values()),
        "files": [shorten_path(path)],
        "collections": collections,
    }


def _summarize_collection(members: dict[str, _Column]) -> dict[str, Any]:
    counts = Counter(
        member.objects for key, member in members.items() if member.objects is not None and key != _LENGTHS
    )
    return {
        "objects": counts.most_common(1)[0][0] if counts else 0,
        "uncounted": int(not counts),
        "bytes": sum(member.bytes for member in members.values()),
        "uncompressed_bytes": sum(member.uncompressed for member in members.values()),
        "columns": {
            key: {"bytes": member.bytes, "uncompressed_bytes": member.uncompressed}
            for key, member in members.items()
        },
    }


def _locate_branches(table: Any, path: Path) -> _Locations:
    """Group the branches as `Files` does. A counter goes with the lists that it counts."""
    branches = index_branches(create_reader(table, path).branches)
    schema = choose_schema("auto", branches)
    counter_paths = {branch.name: branch.path for branch in branches.values()}
    locations: _Locations = {}
    for collection, group in schema.group_branches(branches).items():
        for column, key in group.items():
            locations[branches[key].path] = collection, column
            for counter in {
                branches[key].counter,
                f"n{collection}",
                f"{collection}_size",
            } & counter_paths.keys():
                locations.setdefault(counter_paths[counter], (collection, _LENGTHS))
    return locations


def _group_columns(columns: list[_Column], locations: _Locations) -> dict[str, dict[str, _Column]]:
    groups: dict[str, dict[str, _Column]] = defaultdict(dict)
    parents = {column.path[0] for column in columns if len(column.path) > 1}
    for column in columns:
        top = column.path[0]
        member = ".".join(column.path[1:]) or (_LENGTHS if top in parents else "value")
        name, member = locations.get(column.path) or locations.get((top,)) or (top, member)
        joined = groups[name].setdefault(member, _Column(column.path, objects=column.objects))
        joined.bytes += column.bytes
        joined.uncompressed += column.uncompressed
        joined.objects = column.objects if column.path[1:] == ("value",) else joined.objects
    return groups


def _iter_rntuple_columns(ntuple: Any) -> Iterator[_Column]:
    columns: dict[tuple[str, ...], _Column] = {}
    seen = set()
    for page in iter_pages(ntuple):
        column = columns.setdefault(page.field, _Column(page.field, objects=0))
        column.uncompressed += page.uncompressed_size
        column.objects = (column.objects or 0) + page.element_count
        if page.offset not in seen:  # ROOT stores identical pages once
            seen.add(page.offset)
            column.bytes += page.size
    return iter(columns.values())


def _iter_tree_columns(tree: Any, key: Any) -> Iterator[_Column]:
    # Embedded baskets are compressed together with the tree's record, whose bytes they share by size.
    compression_ratio = key.data_compressed_bytes / key.data_uncompressed_bytes
    for branch in tree.itervalues(recursive=True):
        written_count = count_written_baskets(branch)
        has_embedded = branch.num_entries > branch.member("fBasketEntry")[written_count]
        embedded_size = (
            sum(basket.member("fLast") for basket in branch.embedded_baskets) if has_embedded else 0
        )
        is_flat = (
            branch.count_branch is None and not branch.branches and branch.member("fEntryOffsetLen") == 0
        )
        yield _Column(
            get_branch_path(branch),
            int(branch.member("fBasketBytes")[:written_count].sum())
            + round(embedded_size * compression_ratio),
            int(branch.member("fTotBytes")) + embedded_size,
            int(branch.num_entries) if is_flat else None,
        )

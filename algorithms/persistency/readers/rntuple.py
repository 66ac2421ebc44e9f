"""The fields of an RNTuple that other software wrote."""

import itertools
from collections import defaultdict
from typing import Any

import awkward as ak
import numpy as np
import uproot
import xxhash

from algorithms.persistency.inputs import describe_error
from algorithms.persistency.readers.tables import UnreadableBranchError, iter_record_branches
from algorithms.persistency.schemas.branch import Branch
from algorithms.persistency.stream.page_codec import CHECKSUM_BYTES, decompress


class RNTupleReader:
    def __init__(self, ntuple: Any) -> None:
        self._ntuple = ntuple
        self._edges = [0, *itertools.accumulate(cluster.num_entries for cluster in ntuple.cluster_summaries)]
        self._form = ntuple.to_akform()[0]
        names = set(self._form.fields)
        # ROOT's importer keeps a TTree's lists in `_collection0` and so on, and projects them as `Muon_pt`.
        self.branches = [
            branch
            for branch in iter_record_branches(self._form.type)
            if not (
                branch.path[0].startswith("_collection")
                and any(name.endswith(branch.path[-1]) for name in names)
            )
        ]
        self._install_checksum_verification()

    def list_clusters(self) -> list[tuple[int, int]]:
        sizes: dict[int, int] = defaultdict(int)
        for index, links in enumerate(self._ntuple.page_link_list):
            for column, link in zip(self._ntuple.column_records, links, strict=False):
                sizes[index] += sum(page.num_elements for page in link.pages) * column.nbits // 8
        return [
            (stop - start, sizes[index])
            for index, (start, stop) in enumerate(itertools.pairwise(self._edges))
        ]

    def read_branch(self, branch: Branch, start: int, stop: int) -> ak.Array:
        cluster = int(np.searchsorted(self._edges, start, side="right")) - 1
        if (
            start < stop <= self._edges[cluster + 1]
            and stop - start < self._edges[cluster + 1] - self._edges[cluster]
        ):
            form = self._form.content(branch.path[0])
            for member in branch.path[1:]:
                form = (
                    form.copy(content=form.content.content(member)) if form.is_list else form.content(member)
                )
            if self._is_sliceable(form, cluster):
                first = start - self._edges[cluster]
                return ak.Array(self._read_slice(form, cluster, first, first + stop - start))
        field = self._ntuple
        try:
            for name in branch.path:
                field = field[name]
            return field.array(entry_start=start, entry_stop=stop, array_cache=None)
        except (NotImplementedError, KeyError) as error:
            raise UnreadableBranchError(describe_error(error)) from None

    def _is_sliceable(self, form: Any, cluster: int) -> bool:
        """Return whether `form` consists of lists, records and numbers, whose columns are whole in
        `cluster`.
        """
        if form.is_record:
            return all(self._is_sliceable(content, cluster) for content in form.contents)
        if not (form.is_numpy or isinstance(form, ak.forms.ListOffsetForm)) or "cardinality" in str(
            form.form_key
        ):
            return False
        column = _get_column_index(form)
        links = self._ntuple.page_link_list[cluster]
        if (
            column >= len(links)
            or links[column].suppressed
            or self._ntuple.column_records[column].first_element_index
        ):
            return False
        return bool(form.is_numpy) or self._is_sliceable(form.content, cluster)

    def _read_slice(self, form: Any, cluster: int, start: int, stop: int) -> Any:
        """Read only the pages of some elements of a cluster. uproot would read all of its pages."""
        if form.is_record:
            contents = [self._read_slice(content, cluster, start, stop) for content in form.contents]
            names = None if form.is_tuple else form.fields
            return ak.contents.RecordArray(contents, names, stop - start, parameters=form.parameters)
        if form.is_numpy:
            values = self._read_elements(_get_column_index(form), cluster, start, stop)
            return ak.contents.NumpyArray(
                values.astype(form.primitive, copy=False), parameters=form.parameters
            )
        ends = self._read_elements(_get_column_index(form), cluster, max(start - 1, 0), stop).astype(np.int64)
        offsets = ends if start else np.append(0, ends)
        content = self._read_slice(form.content, cluster, int(offsets[0]), int(offsets[-1]))
        return ak.contents.ListOffsetArray(
            ak.index.Index64(offsets - offsets[0]), content, parameters=form.parameters
        )

    def _read_elements(self, column: int, cluster: int, start: int, stop: int) -> np.ndarray:
        metadata = self._ntuple.get_field_metadata(column)
        fragments, page_start = [np.zeros(0, metadata.dtype_result)], 0
        for index, page in enumerate(self._ntuple.page_link_list[cluster][column].pages):
            if page_start < stop and page_start + page.num_elements > start:
                values = np.empty(page.num_elements, metadata.dtype)
                self._ntuple.read_page(values, cluster, column, index, metadata)
                self._ntuple.post_process(values, metadata)
                fragments.append(values[max(start - page_start, 0) : stop - page_start])
            page_start += page.num_elements
        return np.concatenate(fragments)

    def _install_checksum_verification(self) -> None:
        """uproot parses the flag that says a page has a checksum, and never verifies it."""
        ntuple = self._ntuple
        pages = (page for links in ntuple.page_link_list for link in links for page in link.pages)
        offsets = {page.locator.offset for page in pages if page.has_checksum}

        def read_verified(locator: Any, uncompressed_size: int) -> Any:
            has_checksum, source = locator.offset in offsets, ntuple.file.source
            stop = locator.offset + locator.num_bytes + CHECKSUM_BYTES * has_checksum
            content = memoryview(source.chunk(locator.offset, stop).raw_data)
            page, checksum = content[: locator.num_bytes], content[locator.num_bytes :]
            if has_checksum and xxhash.xxh3_64_intdigest(page) != int.from_bytes(checksum, "little"):
                raise ValueError(f"the page at byte {locator.offset:,} fails its checksum")
            data = decompress(page, max(uncompressed_size, locator.num_bytes))
            return uproot.source.chunk.Chunk.wrap(source, data), uproot.Cursor(0)

        ntuple.read_locator = read_verified


def _get_column_index(form: Any) -> int:
    return int(form.form_key.split("-")[1])

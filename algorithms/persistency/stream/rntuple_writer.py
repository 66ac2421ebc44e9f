"""An RNTuple as ROOT writes it: split pages of bounded size, page checksums and compressed envelopes.

uproot writes none of these. It supplies the ROOT file, the schema and the envelopes' serialisation through
private interfaces, which only this module uses.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot
import xxhash
from uproot.writing import _cascadentuple as cascade

from algorithms.persistency.stream.page_codec import (
    CHECKSUM_BYTES,
    Compressor,
    compute_compression_code,
    get_split_type,
)

_MAX_BLOB_BYTES = 16_000_000  # pages are buffered up to this size, and share one key
_MAX_KEY_BYTES = 2**30  # ROOT's default
_METADATA_COMPRESSION = 9  # zstd level of envelopes and strings, which are small and repetitive


class _SplitHeader(cascade.NTuple_Header):  # type: ignore[misc]
    def generate_field_col_records(self) -> None:
        super().generate_field_col_records()
        for column in self._column_records:
            column.type_num = get_split_type(column.type_num)


class RNTupleWriter:
    """Writes the ROOT file `path`, with one RNTuple `name` whose entries have the awkward `form`."""

    def __init__(self, path: Path, name: str, form: Any, compression: str) -> None:
        self._name = name
        self._compressor, self._compression_code = (
            Compressor(compression),
            compute_compression_code(compression),
        )
        self._directory = uproot.recreate(path.open("w+b"), compression=uproot.ZSTD(_METADATA_COMPRESSION))
        self._sink, parent = self._directory.file.sink, self._directory._cascading
        self._header = _SplitHeader(None, name, "", form)
        self._footer = cascade.NTuple_Footer(None, self._header._checksum)
        self._anchor = cascade.NTuple_Anchor(
            None, *uproot.const.rntuple_version_for_writing, *[None] * 6, _MAX_KEY_BYTES
        )
        self._ntuple = cascade.NTuple(
            parent, form, parent.freesegments, self._header, self._footer, [], self._anchor
        )
        self._entry_count = 0
        self._element_counts = [0] * len(self._header._column_records)
        self._summaries: list[Any] = []
        self._page_lists: list[list[Any]] = []
        self._blob, self._blob_size, self._blob_locators = list[bytes](), 0, list[Any]()

    def write_cluster(self, records: Any) -> tuple[Counter[str], str]:
        """Append the record layout `records`. Return each field's page bytes, and a digest of the pages."""
        records, form = cascade._to_packed(records), self._header._akform
        if records.form != form:
            raise ValueError(f"The cluster has the type {records.form.type}, and not {form.type}.")
        records = cascade._reorder_fields_to_match_form(records, form)
        buffers = ((name, values) for name in form.fields for values in iter_buffers(records.content(name)))
        sizes, digest, page_list = Counter[str](), xxhash.xxh3_64(), []
        locators: dict[bytes, Any] = {}  # by content: identical pages are stored once
        for index, (name, values) in enumerate(buffers):
            column_type, pages = self._header._column_records[index].type_num, []
            for element_count, page in self._compressor.iter_pages(values, column_type):
                key = xxhash.xxh3_128_digest(page)
                if key not in locators:
                    locators[key] = self._append_page(page)
                    sizes[name] += len(page)
                digest.update(key)
                # A negative count says that a checksum follows the page.
                pages.append(cascade.NTuple_PageDescription(-element_count, locators[key]))
            page_list.append(
                cascade.NTuple_ColumnPageListDescription(
                    pages, self._element_counts[index], self._compression_code
                )
            )
            self._element_counts[index] += len(values)
        self._flush_blob()
        self._page_lists.append(page_list)
        self._summaries.append(cascade.NTuple_ClusterSummary(self._entry_count, len(records)))
        self._entry_count += len(records)
        return sizes, digest.hexdigest()

    def close(self, strings: Mapping[str, str]) -> None:
        """Write the envelopes, the anchor and a TObjString for each of `strings`."""
        if self._summaries:
            page_list = cascade.NTuple_PageListEnvelope(
                self._header._checksum, self._summaries, self._page_lists
            )
            offset, size, length = self._write_envelope(page_list)
            link = cascade.NTuple_EnvLink(length, cascade.NTuple_Locator(size, offset))
            self._footer.cluster_group_record_frames.append(
                cascade.NTuple_ClusterGroupRecord(0, self._entry_count, len(self._summaries), link)
            )
        anchor = self._anchor
        anchor.seek_header, anchor.nbytes_header, anchor.len_header = self._write_envelope(self._header)
        anchor.seek_footer, anchor.nbytes_footer, anchor.len_footer = self._write_envelope(self._footer)
        self._ntuple.sync(self._sink)
        data = anchor.serialize()
        self._ntuple.directory.add_object(
            self._sink, "ROOT::RNTuple", self._name, self._name, data, len(data)
        )
        self._directory.update(strings)
        self._directory.close()

    def _append_page(self, page: bytes) -> Any:
        if self._blob_size + len(page) > _MAX_BLOB_BYTES:
            self._flush_blob()
        self._blob_locators.append(cascade.NTuple_Locator(len(page), self._blob_size))
        self._blob += page, xxhash.xxh3_64_intdigest(page).to_bytes(CHECKSUM_BYTES, "little")
        self._blob_size += len(page) + CHECKSUM_BYTES
        return self._blob_locators[-1]

    def _flush_blob(self) -> None:
        if self._blob:
            start = self._write_blob(b"".join(self._blob), self._blob_size)
            for locator in self._blob_locators:
                locator.offset += start
        self._blob, self._blob_size, self._blob_locators = [], 0, []

    def _write_blob(self, data: Any, length: int) -> int:
        key = self._ntuple.add_rblob(self._sink, data, length)
        return int(key.location + key.allocation)

    def _write_envelope(self, envelope: Any) -> tuple[int, int, int]:
        """Return the offset, the compressed size and the uncompressed size."""
        data = envelope.serialize()
        compressed = Compressor(f"zstd:{_METADATA_COMPRESSION}").compress(data)
        return self._write_blob(compressed, len(data)), len(compressed), len(data)


def pack_layout(layout: Any) -> Any:
    """Return `layout` with only the node types that `iter_buffers` takes, and no unreachable elements."""
    return cascade._to_packed(layout)


def iter_buffers(layout: Any) -> Iterator[np.ndarray]:
    """Yield the elements of each RNTuple column of the packed `layout`, in the header's order."""
    if layout.is_numpy:
        yield np.asarray(layout.data)
        return
    if isinstance(layout, ak.contents.ListOffsetArray):
        yield np.asarray(layout.offsets.data)[1:]
    elif isinstance(layout, ak.contents.IndexedOptionArray):
        yield np.cumsum(np.asarray(layout.index.data) >= 0, dtype=layout.index.dtype)
    elif layout.is_union:
        switches = np.empty(len(layout), [("index", "<i8"), ("tag", "<i4")])
        switches["index"], switches["tag"] = layout.index.data, layout.tags.data + 1
        yield switches
    for content in layout.contents if layout.is_record or layout.is_union else [layout.content]:
        yield from iter_buffers(content)

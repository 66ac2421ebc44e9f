"""RNTuple pages: the split, zigzag and delta encodings, and ROOT's compression blocks.

The reference is the RNTuple binary format specification, sections "Column Description" and
"Compression Block".
"""

import re
import threading
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import pydantic
import zstandard

MAX_PAGE_BYTES = 2**20  # before compression, as in ROOT
CHECKSUM_BYTES = 8
DEFAULT_COMPRESSION = "zstd:1"
INDEX_32, INDEX_64 = 0x0E, 0x0F
# By plain column type: the type of an element, and the column type of its split encoding.
COLUMN_TYPES: dict[int, tuple[str, int | None]] = {
    0x00: ("bool", None),
    0x03: ("int8", None),
    0x04: ("uint8", None),
    0x05: ("int16", 0x11),
    0x06: ("uint16", 0x12),
    0x07: ("int32", 0x13),
    0x08: ("uint32", 0x14),
    0x09: ("int64", 0x15),
    0x0A: ("uint64", 0x16),
    0x0C: ("float32", 0x18),
    0x0D: ("float64", 0x19),
    INDEX_32: ("int32", 0x1A),
    INDEX_64: ("int64", 0x1B),
}
_SPLIT_TYPES = {split: plain for plain, (_, split) in COLUMN_TYPES.items() if split}
# By algorithm: ROOT's number for it, and its highest level.
_ALGORITHMS = {"zlib": (1, 9), "lzma": (2, 9), "lz4": (4, 9), "zstd": (5, 19)}
_ZSTD_MAGIC = b"ZS\x01"
_BLOCK_HEADER_BYTES = 9  # the magic, then the compressed and uncompressed sizes in three bytes each
_MAX_BLOCK_BYTES = 2**23  # so that a block which grows still has a size of three bytes
_MIN_PLANE_BYTES = 128  # below this, a Huffman table per byte plane costs more than it saves


class _ThreadContexts(threading.local):
    """Reusing a context saves a tenth of the time, which the standard library's zstd does not allow."""

    def __init__(self) -> None:
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _ThreadContexts()


def parse_compression(setting: str) -> tuple[str, int]:
    """Return the algorithm and the level of a `setting` such as "zstd:1"."""
    match = re.fullmatch(r"(\w+):(\d+)", setting)
    if not match or match[1] not in _ALGORITHMS or not 1 <= int(match[2]) <= _ALGORITHMS[match[1]][1]:
        choices = ", ".join(f"{name}:1 to {name}:{level}" for name, (_, level) in _ALGORITHMS.items())
        raise ValueError(f"'{setting}' is not a compression setting; choose from {choices}")
    return match[1], int(match[2])


type CompressionSetting = Annotated[
    str, pydantic.AfterValidator(lambda setting: "{}:{}".format(*parse_compression(setting)))
]


def compute_compression_code(setting: str) -> int:
    """Return ROOT's number for `setting`. ROOT's zstd levels are half of zstd's own."""
    algorithm, level = parse_compression(setting)
    return 100 * _ALGORITHMS[algorithm][0] + (min((level + 1) // 2, 9) if algorithm == "zstd" else level)


def get_split_type(column_type: int) -> int:
    """Return the split counterpart of a plain `column_type`, or that type if it has none."""
    return COLUMN_TYPES.get(column_type, ("", None))[1] or column_type


def get_plain_type(column_type: int) -> int:
    return _SPLIT_TYPES.get(column_type, column_type)


def get_element_type(column_type: int) -> np.dtype:
    return np.dtype(COLUMN_TYPES[get_plain_type(column_type)][0])


def find_column_type(dtype: np.dtype) -> int:
    """Return the column type in which a stream stores numbers of `dtype`."""
    return next(split or plain for plain, (name, split) in COLUMN_TYPES.items() if name == dtype.name)


def is_index_type(column_type: int) -> bool:
    return get_plain_type(column_type) in (INDEX_32, INDEX_64)


class Compressor:
    def __init__(self, setting: str) -> None:
        self._algorithm, level = parse_compression(setting)
        self._code = compute_compression_code(setting)
        self._zstd = zstandard.ZstdCompressor(level)

    def compress(self, data: Any, plane_count: int = 1) -> bytes:
        """Return the compression blocks of the bytes `data`, or `data` itself if they are no smaller."""
        view = memoryview(data)
        if self._algorithm != "zstd":
            import uproot

            return bytes(
                uproot.compression.compress(view, uproot.compression.Compression.from_code(self._code))
            )
        blocks = b"".join(
            self._compress_block(view[start : start + _MAX_BLOCK_BYTES], plane_count)
            for start in range(0, len(view), _MAX_BLOCK_BYTES)
        )
        return blocks if 0 < len(blocks) < len(view) else bytes(view)

    def _compress_block(self, view: memoryview, plane_count: int) -> bytes:
        # A zstd block has one Huffman table. Ending a block at each byte plane gives each plane its own.
        step = max(len(view) // plane_count, 1)
        step = step if step >= _MIN_PLANE_BYTES else len(view)
        stream, parts = self._zstd.compressobj(len(view)), list[bytes]()
        for start in range(0, len(view), step):
            is_last = start + step >= len(view)
            mode = zstandard.COMPRESSOBJ_FLUSH_FINISH if is_last else zstandard.COMPRESSOBJ_FLUSH_BLOCK
            parts += stream.compress(view[start : start + step]), stream.flush(mode)
        frame = b"".join(parts)
        return _ZSTD_MAGIC + len(frame).to_bytes(3, "little") + len(view).to_bytes(3, "little") + frame

    def iter_pages(self, values: np.ndarray, column_type: int) -> Iterator[tuple[int, bytes]]:
        """Yield the element count and the compressed bytes of each page of the column `values`."""
        step = 8 * MAX_PAGE_BYTES if values.dtype == np.bool_ else MAX_PAGE_BYTES // values.itemsize
        plane_count = values.itemsize if column_type in _SPLIT_TYPES else 1
        previous, page = values[:0], b""
        for start in range(0, len(values), step):
            elements = np.ascontiguousarray(values[start : start + step])
            if not _have_same_bytes(elements, previous):  # a constant column repeats its page
                previous, page = elements, self.compress(encode_page(elements, column_type), plane_count)
            yield len(elements), page


def _have_same_bytes(first: np.ndarray, second: np.ndarray) -> bool:
    return first[:8].tobytes() == second[:8].tobytes() and first.tobytes() == second.tobytes()


def encode_page(values: np.ndarray, column_type: int) -> np.ndarray:
    """Return the uncompressed bytes of a page of `values`."""
    if values.dtype == np.bool_:
        return np.packbits(values, bitorder="little")
    if column_type not in _SPLIT_TYPES:
        return np.ascontiguousarray(values).view(np.uint8)
    if is_index_type(column_type):
        values = np.diff(values, prepend=values.dtype.type(0))
    elif values.dtype.kind == "i":
        values = (values << 1) ^ (values >> (8 * values.itemsize - 1))
    patterns = values.view(f"u{values.itemsize}")
    planes = np.zeros((values.itemsize, len(values)), np.uint8)
    used_bits = int(np.bitwise_or.reduce(patterns))
    for index, plane in enumerate(planes):
        if used_bits >> (8 * index) & 0xFF:
            np.copyto(plane, patterns >> (8 * index) if index else patterns, casting="unsafe")
    return planes.ravel()


def decode_page(page: Any, column_type: int, output: np.ndarray) -> None:
    """Decompress and decode `page` into `output`, which has the page's element count and type."""
    if output.dtype == np.bool_:
        bits = decompress(page, (len(output) + 7) // 8)
        output[:] = np.unpackbits(bits, count=len(output), bitorder="little").view(bool)
        return
    data = decompress(page, output.nbytes)
    if column_type not in _SPLIT_TYPES:
        output[:] = data.view(output.dtype)
        return
    patterns, planes = output.view(f"u{output.itemsize}"), data.reshape(output.itemsize, -1)
    patterns[:] = planes[-1]
    for plane in planes[-2::-1]:
        patterns <<= 8
        if plane.any():
            patterns |= plane
    if is_index_type(column_type):
        np.cumsum(output, out=output)
    elif output.dtype.kind == "i":
        patterns[:] = (patterns >> 1) ^ -(patterns & 1)


def decompress(blocks: Any, size: int) -> np.ndarray:
    """Return the `size` bytes that the compression `blocks` hold."""
    view = memoryview(blocks)
    if len(view) == size:
        return np.frombuffer(view, np.uint8)
    if view[:3] != _ZSTD_MAGIC:
        import uproot

        chunk = uproot.source.chunk.Chunk.wrap(None, np.frombuffer(view, np.uint8))
        return np.asarray(
            uproot.compression.decompress(chunk, uproot.Cursor(0), {}, len(view), size).raw_data
        )
    parts = []
    while view:
        end = _BLOCK_HEADER_BYTES + int.from_bytes(view[3:6], "little")
        parts.append(_contexts.decompressor.decompress(view[_BLOCK_HEADER_BYTES:end], size))
        view = view[end:]
    if len(data := b"".join(parts)) != size:
        raise ValueError(f"a compression block holds {len(data)} bytes, and {size} are expected")
    return np.frombuffer(data, np.uint8)

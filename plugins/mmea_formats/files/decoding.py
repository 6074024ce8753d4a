"""Decompression and decoding of files, within size limits."""

import bz2
import gzip
import io
import logging
import lzma
import re
import zlib
from collections.abc import Callable
from compression import zstd
from pathlib import Path
from typing import Any

import chardet
import polars as pl

from mmea import MMEAError

log = logging.getLogger("mmea")

DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys((".gz", ".gzip"), gzip.open),
    **dict.fromkeys((".zst", ".zstd"), zstd.open),
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
DETECTED_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
"""The encodings that Excel saves. Among all code pages, a few accented letters would select one at random."""
MOJIBAKE_PATTERN = re.compile(rb"(?:[\xb0-\xff][\xa1-\xff]){2}|(?:[\x82\x83].){3}|\xc3[\x80-\xbf]|\xe2\x80")
"""A word in a non-Latin code page, or a UTF-8 sequence."""
MAX_FILE_BYTES = 4 * 10**9
"""A file is loaded as one string, which polars limits to 4 GiB."""
MAX_VALUE_BYTES = 1_000_000
"""The maximum size of a literal, cell or line, in bytes."""
MAX_DEPTH = 100
"""The maximum nesting depth of a document."""
MAX_WIDTH = 20_000
"""The maximum number of columns in a table, or of components in a vector."""
MAX_EXPANSION_RATIO = 200
MIN_EXPANSION_LIMIT = 64 * 2**20
"""The number of bytes that even the smallest file may expand to."""
READ_CHUNK_BYTES = 2**22
MAX_QUOTED_LENGTH = 80


def get_expansion_limit(file_size: int) -> int:
    """Return the number of bytes that a file of `file_size` may take once decompressed or expanded."""
    return max(MIN_EXPANSION_LIMIT, MAX_EXPANSION_RATIO * file_size)


def validate_expansion(path: Path, file_size: int, expanded_size: int) -> None:
    """Raise if `expanded_size` exceeds the expansion limit for the `file_size` of `path`."""
    if expanded_size > get_expansion_limit(file_size):
        raise MMEAError(f"{path}: unpacks to more than the limit of {MAX_EXPANSION_RATIO} times its size")


def validate_file_size(path: Path, file_size: int) -> None:
    """Raise if the `file_size` of `path` exceeds `MAX_FILE_BYTES`."""
    if file_size > MAX_FILE_BYTES:
        raise MMEAError(f"{path}: is larger than the limit of {MAX_FILE_BYTES // 10**9} GB for one file")


def validate_value_lengths(table: pl.DataFrame, path: Path) -> None:
    """Raise if a string in `table`, which was read from `path`, exceeds the length limit."""
    for column in table.select(pl.col(pl.String)):
        long_values = column.filter(column.str.len_bytes() > MAX_VALUE_BYTES)
        if len(long_values):
            value = quote_value(long_values[0])
            raise MMEAError(f"{path}: the value {value} is longer than the limit of {MAX_VALUE_BYTES:,} bytes")


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path` before any compression suffix: ".nt" for "graph.NT.gz"."""
    return (path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path).suffix.lower()


def read_bytes(path: Path) -> bytes:
    """Read the file or pipe at `path`, and decompress it if its suffix says so."""
    try:
        file_size = path.stat().st_size
        validate_file_size(path, file_size)
        decompressor = DECOMPRESSORS.get(path.suffix.lower())
        if path.is_file():
            data = path.read_bytes()
            # The last suffix of "x.parquet.gzip" names Parquet's internal codec.
            if not decompressor or data.startswith(b"PAR1"):
                return data
        buffer = io.BytesIO()
        with (decompressor or open)(path, "rb") as file:  # the size of a pipe is unknown in advance
            while buffer.write(file.read(READ_CHUNK_BYTES)):
                validate_file_size(path, buffer.tell())
                if decompressor and buffer.tell() > get_expansion_limit(file_size):
                    raise MMEAError(f"{path}: unpacks to over {MAX_EXPANSION_RATIO} times its size. Unpack it first.")
        return buffer.getvalue()
    except (OSError, EOFError, lzma.LZMAError, zlib.error, zstd.ZstdError) as error:
        raise MMEAError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from error


def read_text(path: Path, encoding: str | None = None) -> str:
    """Read `path` as text in `encoding`, which is detected by default."""
    return decode_text(read_bytes(path), path, encoding)


def decode_text(data: bytes, path: Path, encoding: str | None = None) -> str:
    """Decode `data` from `encoding`, by default the one of `DETECTED_ENCODINGS` that fits, and normalize newlines."""
    advice = "" if encoding else ", or name its encoding with --left_encoding or --right_encoding"
    if not encoding:
        encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=DETECTED_ENCODINGS)["encoding"]
        if encoding == "Windows-1252":
            _validate_windows_1252(data, path, advice)
    encoding = encoding or "utf-8"
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise MMEAError(f"{path}, line {line}: is not {encoding.upper()} text. Save it as UTF-8{advice}.") from error
    except LookupError as error:
        raise MMEAError(f"{path}: unknown encoding {quote_value(encoding)}. Try a name such as cp1250.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _validate_windows_1252(data: bytes, path: Path, advice: str) -> None:
    """Raise if `data` would be mojibake in Windows-1252, which decodes nearly any bytes, or else log a notice."""
    if mojibake := MOJIBAKE_PATTERN.search(data):
        line = data.count(b"\n", 0, mojibake.start()) + 1
        raise MMEAError(f"{path}, line {line}: the file is neither UTF-8 nor Windows-1252. Save it as UTF-8{advice}.")
    log.info("%s: is read as Windows-1252. If it is not, pass --left_encoding or --right_encoding.", path)


def quote_value(value: object) -> str:
    """Quote `value` for a message, truncated to `MAX_QUOTED_LENGTH` characters."""
    text = str(value)
    return repr(text if len(text) <= MAX_QUOTED_LENGTH else text[: MAX_QUOTED_LENGTH - 3] + "...")

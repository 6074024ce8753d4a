"""An on-disk cache of embeddings, keyed by the digest of the embedded content."""

import hashlib
import logging
import math
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mmea import MMEAError, cache_folder, progress, read_arrays, write_arrays

log = logging.getLogger("mmea")

Vector = NDArray[np.float32]
type EmbedFunction[Item] = Callable[[list[Item]], list[Vector | None]]

BATCH_SIZE = 32
SHARD_SIZE = 1024
"""The number of vectors in a cache file, and so the most that an interruption loses."""
DIGEST_LENGTH = 32


def compute_digest(content: bytes) -> str:
    """Return the truncated hexadecimal SHA-256 digest of `content`."""
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def embed_with_cache[Item](
    items: Mapping[str, Item], cache_key: object, load_embedder: Callable[[], EmbedFunction[Item]], description: str
) -> dict[str, Vector]:
    """Return the vectors of `items` by digest, calling `load_embedder` only if some are not cached.

    `cache_key` identifies the model and its settings. `description` names the items in progress messages.
    """
    directory = cache_folder() / "features" / compute_digest(repr(cache_key).encode())
    vectors = _read_shards(directory, items)
    uncached_keys = [key for key in items if key not in vectors]
    if not uncached_keys:
        return vectors
    embed_items = load_embedder()
    with progress(math.ceil(len(uncached_keys) / BATCH_SIZE)) as advance_progress:
        for shard_keys in batched(uncached_keys, SHARD_SIZE, strict=False):
            shard: dict[str, Vector] = {}
            for batch_keys in batched(shard_keys, BATCH_SIZE, strict=False):
                results = zip(batch_keys, embed_items([items[key] for key in batch_keys]), strict=True)
                shard |= {key: vector for key, vector in results if vector is not None}
                advance_progress(f"embedding {len(uncached_keys):,} {description}")
            vectors |= shard
            _write_shard(directory, shard)
    return vectors


def _read_shards(directory: Path, keys: Container[str]) -> dict[str, Vector]:
    vectors: dict[str, Vector] = {}
    for path in sorted(directory.glob("*.npz")):
        with suppress(MMEAError):  # the vectors of a corrupt shard are recomputed
            shard = read_arrays(path)
            vectors |= {key: row for key, row in zip(shard["keys"].tolist(), shard["rows"], strict=True) if key in keys}
    return vectors


def _write_shard(directory: Path, vectors: dict[str, Vector]) -> None:
    if not vectors:
        return
    arrays = {"keys": np.array(list(vectors)), "rows": np.stack(list(vectors.values()))}
    try:
        write_arrays(directory / f"{compute_digest(''.join(vectors).encode())}.npz", arrays)
    except (MMEAError, OSError) as error:
        log.warning("Features are not cached (%s). Set MMEA_CACHE to a writable directory.", error)

"""Load pretrained models, and pool their embeddings by entity."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mmea import Features, MMEAError
from mmea_features.cache import Vector
from mmea_features.download import download_model
lazy from mmea import choose_device

log = logging.getLogger("mmea")

MIN_VECTOR_NORM = 1e-12


def load_pretrained_model(model_name: str, processor_class: str, device: str, input_type: str) -> tuple[Any, Any]:
    """Return the `processor_class` instance and the model `model_name` on `device`, without remote code or pickles.

    `input_type` names what is embedded, for messages.
    """
    try:
        import transformers
        from huggingface_hub import try_to_load_from_cache
        from safetensors import SafetensorError
    except ImportError as error:
        raise MMEAError(f"{input_type} need the `models` extra: pip install '.[models]' in the checkout") from error
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    def load_from_source(source: str) -> tuple[Any, Any, Any]:
        model, loading_info = transformers.AutoModel.from_pretrained(
            source, use_safetensors=True, output_loading_info=True, trust_remote_code=False
        )
        processor = getattr(transformers, processor_class).from_pretrained(source, trust_remote_code=False)
        return processor, model, loading_info

    try:
        loaded = load_from_source(model_name) if Path(model_name).is_dir() else None
        # A cached model is loaded by directory, because loading by name goes online even with `local_files_only`.
        if not loaded and isinstance(config_path := try_to_load_from_cache(model_name, "config.json"), str):
            with suppress(OSError, ValueError):  # an incomplete download is resumed below
                loaded = load_from_source(str(Path(config_path).parent))
        if not loaded:
            log.info("Downloading the model %s from Hugging Face, to compare %s.", model_name, input_type)
            download_model(model_name)
        processor, model, loading_info = loaded or load_from_source(model_name)
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        raise MMEAError(f"the model '{model_name}' cannot be loaded: {str(error).strip().splitlines()[0]}") from error
    # Missing weights would be initialized at random. Many models are published without a pooler, which is not used.
    unused_prefixes = ("pooler.",) if processor_class == "AutoTokenizer" or model.config.model_type == "vit" else ()
    if missing_keys := sorted(key for key in loading_info["missing_keys"] if not key.startswith(unused_prefixes)):
        raise MMEAError(f"the model '{model_name}' lacks {len(missing_keys)} of its weights, such as {missing_keys[0]}")
    return processor, model.float().eval().requires_grad_(False).to(choose_device(device))


def get_model_fingerprint(model_name: str) -> object:
    """Return the cache key of `model_name`: the name, or for a directory the sizes and timestamps of its files."""
    stats = {str(path.resolve()): path.stat() for path in sorted(Path(model_name).rglob("*")) if path.is_file()}
    return [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats.items()] or model_name


def average_vectors(
    keys_by_row: Mapping[int, Sequence[str]], vectors: Mapping[str, Vector], row_count: int
) -> Features | None:
    """Return `row_count` rows, each the normalized mean of the `vectors` that `keys_by_row` lists for it."""
    if not vectors:
        return None
    values = np.zeros((row_count, len(next(iter(vectors.values())))), np.float32)
    for row, keys in keys_by_row.items():
        if row_vectors := [_normalize_vector(vectors[key]) for key in keys if key in vectors]:
            values[row] = _normalize_vector(np.mean(row_vectors, axis=0))
    return Features(values, np.count_nonzero(values, axis=1) > 0)


def _normalize_vector(vector: Vector) -> Vector:
    return vector / max(float(np.linalg.norm(vector)), MIN_VECTOR_NORM)

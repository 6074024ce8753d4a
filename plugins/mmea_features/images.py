"""Embed image files with a pretrained vision model."""

import hashlib
import logging
from collections import Counter
from pathlib import Path

import numpy as np
lazy from PIL import ImageOps

from mmea import Features, Featurizer, Graph, GraphPair, MMEAError, open_picture, positive
from mmea_features import models
from mmea_features.cache import DIGEST_LENGTH, EmbedFunction, Vector, embed_with_cache

log = logging.getLogger("mmea")

DEFAULT_INPUT_SIZE = 224
SMALL_INPUT_SIZE = 112
INPUT_SIZE_SAMPLE_COUNT = 25
VARIABLE_SIZE_MODEL_TYPES = ("dinov2", "resnet", "convnext")
"""The architectures that accept an input size other than the one that they were trained on."""


class ImageModel(Featurizer):
    """The mean of a vision model's embeddings of an entity's image files.

    Args:
        model: A model name on Hugging Face, or a directory.
        size: The input width and height in pixels. By default 224, or 112 if most images are no larger.
        placeholder: An image that this many entities of one graph share is treated as missing.
        device: `auto` for the best available, `cpu`, `cuda` or `cuda:N`.
    """

    model: str = "facebook/dinov2-small"
    size: int | None = positive(default=None)
    placeholder: int = positive(default=10)
    device: str = "auto"

    def inputs(self) -> set[str]:
        """Declare that the featurizer reads images."""
        return {"images"}

    def __call__(self, pair: GraphPair) -> Features | None:
        """Return the mean image embedding of each entity of `pair`, or None if a graph has no image files."""
        if not (pair.left.image_files and pair.right.image_files):
            return None
        path_by_digest: dict[str, Path] = {}
        digests_by_row = {}
        for offset, graph in zip((0, len(pair.left)), pair.graphs, strict=True):
            for row, images in self._index_images(graph).items():
                digests_by_row[offset + row] = sorted(images)
                path_by_digest |= images
        path_by_digest = dict(sorted(path_by_digest.items()))
        size = self.size or _choose_input_size(list(path_by_digest.values()))
        cache_key = ("pictures", 1, models.get_model_fingerprint(self.model), size)
        vectors = embed_with_cache(path_by_digest, cache_key, lambda: self._load_embedder(size), "images")
        return models.average_vectors(digests_by_row, vectors, len(pair))

    def _index_images(self, graph: Graph) -> dict[int, dict[str, Path]]:
        """Return the image paths of each row of `graph` by content digest, without placeholder images."""
        images_by_row = {
            row: {digest: path for path in paths if (digest := _hash_file(path))}
            for row, paths in graph.image_files.items()
        }
        entity_counts = Counter(digest for images in images_by_row.values() for digest in images)
        path_by_digest = {**images for images in images_by_row.values()}
        placeholders = {digest: count for digest, count in entity_counts.items() if count >= self.placeholder}
        for digest, count in placeholders.items():
            log.warning("%s: %d entities share this image, so it counts as missing", path_by_digest[digest], count)
        return {
            row: {digest: path for digest, path in images.items() if digest not in placeholders}
            for row, images in images_by_row.items()
        }

    def _load_embedder(self, size: int) -> EmbedFunction[Path]:
        processor, model = models.load_pretrained_model(self.model, "AutoImageProcessor", self.device, "images")
        model = getattr(model, "vision_model", model)
        if model.config.model_type not in VARIABLE_SIZE_MODEL_TYPES:
            size = getattr(model.config, "image_size", size)

        def embed_images(paths: list[Path]) -> list[Vector | None]:
            images = {}
            for path in paths:
                try:
                    images[path] = ImageOps.pad(open_picture(path, size), (size, size), color="white")
                except MMEAError as error:
                    log.warning("%s. It counts as missing.", error)
            if not images:
                return [None] * len(paths)
            batch = processor(list(images.values()), do_resize=False, do_center_crop=False, return_tensors="pt")
            output = model(pixel_values=batch["pixel_values"].to(model.device))
            # A plain ViT is published without the weights of its pooler.
            pooled = output.last_hidden_state[:, 0] if model.config.model_type == "vit" else output.pooler_output
            vectors = dict(zip(images, pooled.flatten(1).cpu().numpy(), strict=True))
            return [vectors.get(path) for path in paths]

        return embed_images


def _hash_file(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
    except OSError as error:
        log.warning("%s: cannot be read (%s). It counts as missing.", path, error.strerror)
        return None


def _choose_input_size(paths: list[Path]) -> int:
    """Return the small input size if most sampled `paths` fit it, since upscaling takes four times as long."""
    sizes = []
    for path in paths[:INPUT_SIZE_SAMPLE_COUNT]:
        try:
            sizes.append(max(open_picture(path, DEFAULT_INPUT_SIZE).size))
        except MMEAError:
            continue  # reported when it is embedded
    return SMALL_INPUT_SIZE if sizes and np.median(sizes) <= SMALL_INPUT_SIZE else DEFAULT_INPUT_SIZE

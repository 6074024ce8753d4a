"""The `data` section of a recipe: the source to read, the split of its links, and the image mask."""

import difflib
import logging
import re
from pathlib import Path
from typing import Any, Literal

import attrs
import numpy as np
from numpy.typing import NDArray

from mmea.core.catalog import Published, get_data_directory
from mmea.core.component import Options, not_negative, share
from mmea.core.registry import Registry
from mmea.datasets.download import ensure_dataset
from mmea.graphs.components import Featurizer, Reader
from mmea.graphs.model.graph import Dataset, Features, Graph, GraphPair, Indices, Links, Split, no_links
from mmea.support.errors import MMEAError
from mmea.support.randomness import stream

log = logging.getLogger("mmea")

DEFAULT_SEED_RATIO = 0.3
ROUNDING_TOLERANCE = 1e-9
"""The margin that keeps floating-point error in `ratio * count` from changing the rounded result."""
MIN_NAME_SIMILARITY = 0.55


@attrs.frozen(eq=False, kw_only=True)
class NamedDataset(Dataset):
    """A data set with its name and the conventional seed ratio of its benchmark."""

    name: str
    seed_ratio: float | None


class Data(Options):
    """The two graphs of an experiment, the split of their links, and the image mask.

    Args:
        source: A data directory, a name that `mmea data` lists, or `demo` for the generated pair.
        reader: The reader to use; by default the one that recognises the source.
        seed_ratio: The fraction of the links that is known. By default the files' split, the benchmark's ratio, or 0.3.
        split_seed: The random seed of the split and the image mask; by default the recipe's `seed`.
        validation_ratio: The fraction of the known links that the strict protocol holds out.
        image_ratio: The fraction of the images to keep. By default all.
        image_ratio_of: `entities` makes `image_ratio` a fraction of all entities, as in the UMAEA benchmark.
        wrong_images: The fraction of the entities with an image that get another entity's image instead.
    """

    source: str = "demo"
    reader: Reader | None = None
    seed_ratio: float | None = share(default=None)
    split_seed: int | None = not_negative(default=None)
    validation_ratio: float = share(default=0.1)
    image_ratio: float | None = share(default=None)
    image_ratio_of: Literal["images", "entities"] = "images"
    wrong_images: float = share(default=0.0)

    def load(self, registry: Registry, seed: int, protocol: str) -> tuple[GraphPair, Split]:
        """Read the source with a reader from `registry`, and `prepare` it for `seed` and `protocol`."""
        return self.prepare(self.read(registry), seed, protocol)

    def read(self, registry: Registry) -> Dataset:
        """Read the source with a reader from `registry`, without splitting it or applying a seeded mask."""
        reader, path = self.resolve_source(registry)
        dataset = reader.read(path, self.image_ratio)
        fields = attrs.asdict(dataset, recurse=False)
        if not (published := self._find_published(registry)):
            return NamedDataset(**fields, name=path.resolve().name, seed_ratio=_infer_seed_ratio(path, registry))
        if published.images and self.image_ratio != 0 and not dataset.masked and not dataset.pair.left.pictured.any():
            image_path = get_data_directory() / published.images
            log.warning("%s has no images until you add %s. `mmea data` says how.", self.source, image_path)
        return NamedDataset(**fields, name=published.path.name, seed_ratio=published.seed_ratio)

    def list_input_files(self, registry: Registry) -> list[Path]:
        """Return the paths of the files that `read` opens, according to the reader from `registry`."""
        reader, path = self.resolve_source(registry)
        return reader.files(path, self.image_ratio)

    def prepare(self, dataset: Dataset, seed: int, protocol: str) -> tuple[GraphPair, Split]:
        """Swap and mask the images of `dataset`, and split its links for `protocol`, at random by `seed`."""
        graphs = []
        for side, graph in enumerate(dataset.pair.graphs):
            source_rows = self._sample_image_rows(graph.pictured, seed, side, dataset.masked)
            graphs.append(graph if source_rows is None else _gather_images(graph, source_rows))
        return GraphPair(*graphs), self._split_links(dataset, self._get_split_seed(seed), protocol)

    def featurize(self, featurizer: Featurizer, pair: GraphPair, seed: int) -> Features | None:
        """Apply `featurizer` to `pair`. Swap and mask, by `seed`, any image vectors that it reads from elsewhere."""
        if "images" not in featurizer.inputs() or (self.image_ratio is None and not self.wrong_images):
            return featurizer(pair)
        external = featurizer(_remove_images(pair))
        if external is None or not external.present.any():
            return featurizer(pair)
        # An anonymous memory map is already a private copy, and may be too large to copy into memory.
        in_place = isinstance(external.values, np.memmap) and external.values.filename is None
        values = external.values if in_place else external.values.copy()
        presence_masks = []
        for side, rows in enumerate(np.split(np.arange(len(pair)), [len(pair.left)])):
            source_rows = self._sample_image_rows(external.present[rows], seed, side)
            assert source_rows is not None
            is_swapped = (source_rows >= 0) & (source_rows != rows - rows[0])
            values[rows[is_swapped]] = values[rows[source_rows[is_swapped]]]
            values[rows[external.present[rows] & (source_rows < 0)]] = 0
            presence_masks.append(source_rows >= 0)
        return Features(values, np.concatenate(presence_masks))

    def summarize(self, dataset: Dataset, split: Split) -> dict[str, Any]:
        """Return the description of `dataset` and `split` that `metrics.json` stores under `data`."""
        seed_ratio = self.seed_ratio
        if seed_ratio is None:
            seed_ratio = round(len(split.known) / (len(split.known) + len(split.test)), 2)
        mask_type = None if self.image_ratio is None else "seeded"
        return {
            "name": dataset.name if isinstance(dataset, NamedDataset) else Path(self.source).resolve().name,
            "checksum": _remove_images(dataset.pair).fingerprint(),
            "seed_ratio": seed_ratio,
            "image_ratio": self.image_ratio,
            "wrong_images": self.wrong_images,
            "mask": "published" if dataset.masked else mask_type,
        }

    def resolve_source(self, registry: Registry) -> tuple[Reader, Path]:
        """Return the reader from `registry` and the path of the source, downloading a published data set if needed."""
        published = self._find_published(registry)
        path = ensure_dataset(self.source, published) if published else Path(self.source)
        if self.reader:
            return self.reader, path
        for reader in registry.instantiate_defaults("reader"):
            if isinstance(reader, Reader) and reader.recognises(path):
                return reader, path
        if path.exists():
            raise MMEAError(f"data.source: {path} is in no layout that a reader knows (see `mmea plugins reader`)")
        matches = difflib.get_close_matches(self.source.lower(), registry.datasets, n=1, cutoff=MIN_NAME_SIMILARITY)
        hint = f". Did you mean the data set '{matches[0]}'?" if matches else ""
        raise MMEAError(f"data.source: {path} does not exist{hint}")

    def _find_published(self, registry: Registry) -> Published | None:
        return None if Path(self.source).exists() else registry.datasets.get(self.source)

    def _get_split_seed(self, seed: int) -> int:
        return seed if self.split_seed is None else self.split_seed

    def _sample_image_rows(
        self, has_image: NDArray[np.bool_], seed: int, side: int, is_masked: bool = False
    ) -> Indices | None:
        """Return the row whose image each entity of graph `side` gets (-1 for none), or None if nothing changes."""
        if (is_masked or self.image_ratio is None) and not self.wrong_images:
            return None
        seed = self._get_split_seed(seed)
        source_rows = np.where(has_image, np.arange(len(has_image)), -1)
        image_rows = np.flatnonzero(has_image)
        shuffled_rows = stream(seed, "wrong images", side).permutation(image_rows)
        swap_count = round(self.wrong_images * len(image_rows))
        source_rows[shuffled_rows[:swap_count]] = np.roll(shuffled_rows, -1)[:swap_count]
        if self.image_ratio is not None and not is_masked:
            # The permutation does not depend on the ratio, so a smaller ratio keeps a subset of a larger one's images.
            keep_count = round(self.image_ratio * len(has_image if self.image_ratio_of == "entities" else image_rows))
            source_rows[stream(seed, "images", side).permutation(image_rows)[keep_count:]] = -1
        return source_rows

    def _split_links(self, dataset: Dataset, seed: int, protocol: str) -> Split:
        split = dataset.links
        if not isinstance(split, Split) or self.seed_ratio is not None:
            split = self._sample_test_split(dataset, seed)
        train = split.train
        valid = split.valid if protocol == "strict" else no_links()
        if protocol == "strict" and not len(valid):
            valid_count = int(np.ceil(self.validation_ratio * len(train) - ROUNDING_TOLERANCE))
            valid, train = _partition_links(train, valid_count, stream(seed, "validation"))
            if not len(train):
                raise MMEAError(
                    f"data.validation_ratio: {self.validation_ratio} of {len(valid)} seeds leaves none to train on"
                )
        return Split(*(np.unique(links, axis=0) for links in (train, valid, split.test)))

    def _sample_test_split(self, dataset: Dataset, seed: int) -> Split:
        links = dataset.links
        if isinstance(links, Split):
            links = np.concatenate([links.known, links.test])
        benchmark_ratio = dataset.seed_ratio if isinstance(dataset, NamedDataset) else None
        ratio = (benchmark_ratio or DEFAULT_SEED_RATIO) if self.seed_ratio is None else self.seed_ratio
        train, test = _partition_links(links, int(ratio * len(links) + ROUNDING_TOLERANCE), stream(seed, "split"))
        if not (len(train) and len(test)):
            empty_subset = "test links" if len(train) else "seeds"
            raise MMEAError(f"data.seed_ratio: {ratio} of {len(links)} links leaves no {empty_subset}")
        return Split(train, no_links(), test)


def _partition_links(links: Links, count: int, rng: np.random.Generator) -> list[Links]:
    """Return `count` random `links` and the rest. Sorting first makes the result independent of the file's order."""
    return np.split(rng.permutation(np.unique(links, axis=0)), [count])


def _infer_seed_ratio(path: Path, registry: Registry) -> float | None:
    """Return the seed ratio of the benchmark that `path` or its parent directory is named after."""
    ratio_by_name = {
        _normalize_name(name): dataset.seed_ratio
        for dataset in registry.datasets.values()
        for name in (dataset.path.name, *dataset.also_called)
    }
    path = path.resolve()
    return ratio_by_name.get(_normalize_name(path.name)) or ratio_by_name.get(_normalize_name(path.parent.name))


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _remove_images(pair: GraphPair) -> GraphPair:
    return GraphPair(*(attrs.evolve(graph, images=None, image_files={}) for graph in pair.graphs))


def _gather_images(graph: Graph, source_rows: Indices) -> Graph:
    """Return a copy of `graph` in which entity i has the image of `source_rows[i]`, or none where that is -1."""
    images = None
    if graph.images and (has_image := graph.images.present[source_rows] & (source_rows >= 0)).any():
        images = Features(graph.images.values[source_rows], has_image)
        images.values[~has_image] = 0
    image_files = {
        int(row): graph.image_files[int(source_rows[row])]
        for row in np.flatnonzero(source_rows >= 0)
        if source_rows[row] in graph.image_files
    }
    return attrs.evolve(graph, images=images, image_files=image_files)

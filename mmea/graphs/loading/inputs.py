"""The options for reading a user's graphs, and their loading with images and known links."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import attrs
import numpy as np
import polars as pl

from mmea.core.builder import build_options, iterate_options, serialize_options
from mmea.core.component import Options
from mmea.core.registry import Registry
from mmea.core.settings import Settings, merge_settings
from mmea.graphs.components import Featurizer, GraphReader, Verdicts
from mmea.graphs.loading.dispatch import read_graph, read_links
from mmea.graphs.loading.images import attach_referenced_images, picture_files
from mmea.graphs.model.graph import Features, Graph, GraphPair
from mmea.graphs.model.layout import StoredSchemaContext
from mmea.graphs.schema.column_options import (
    SIDES,
    format_names,
    strip_side_prefix,
    summarize_schema,
    validate_column_options,
)
from mmea.graphs.schema.table import ReadOptions
from mmea.graphs.schema.type_resolution import reconcile_types, resolve_ambiguous_types, warn_ambiguous_types
from mmea.support.errors import MMEAError

log = logging.getLogger("mmea")

if TYPE_CHECKING:
    Source = str | Path | pl.DataFrame
else:
    Source = str | Path  # the CLI is generated from this type, and cannot construct a data frame

PATH_OPTIONS = (*SIDES, "left_images", "right_images", "image_features")
OPTIONAL_SETTINGS = ("left_key", "right_key", "left_encoding", "right_encoding", "types", "ignore")
"""The settings that a run stores only if they are set."""


class Inputs(Options):
    """The options for reading two graphs.

    Args:
        left_reader: The left graph's reader; by default the one that recognises it.
        right_reader: The right graph's reader.
        left_images: A directory of images named after the left entities; by default `images/` in a graph's directory.
        right_images: A directory of images named after the right entities.
        image_features: The featurizer that embeds the images, or reads precomputed vectors.
        left_key: The column that identifies the left rows; by default it is inferred.
        right_key: The column that identifies the right rows.
        left_encoding: The encoding of the left graph's text files; by default it is detected.
        right_encoding: The encoding of the right graph's text files.
        types: Column types that override the inferred ones.
        ignore: Columns to exclude from the comparison and from every output.
    """

    left_reader: GraphReader | None = None
    right_reader: GraphReader | None = None
    left_images: str | None = None
    right_images: str | None = None
    image_features: Featurizer | None = None
    left_key: str | None = None
    right_key: str | None = None
    left_encoding: str | None = None
    right_encoding: str | None = None
    types: dict[str, str] = attrs.field(factory=dict)
    ignore: list[str] = attrs.field(factory=list)

    @classmethod
    def from_settings(cls, registry: Registry, settings: Settings, device: str, *vectors: Any) -> Self:
        """Build the options from `settings`. Images are embedded on `device`, unless `vectors` has a file per side."""
        paths = {side: str(Path(path).resolve()) for side, path in zip(SIDES, vectors, strict=False) if path}
        features = {"use": "vectors", **paths} if paths else {"use": "pictures", "device": device}
        return build_options(cls, merge_settings({"image_features": features}, settings), registry)

    def read_pair(self, registry: Registry, left: Any, right: Any) -> GraphPair:
        """Read the graphs `left` and `right`, and log their schemas."""
        pair = GraphPair(*self.read_graphs(registry, left, right))
        for side, graph in zip(SIDES, pair.graphs, strict=True):
            _log_summary(side, graph)
        return pair

    def read_graphs(self, registry: Registry, *sources: Any) -> Sequence[Graph]:
        """Read one or two `sources`. Two graphs resolve each other's ambiguous types."""
        graphs: Sequence[Graph] = [
            self._read_graph(registry, side, source, option_prefix=f"{SIDES[side]}_")
            for side, source in enumerate(sources)
        ]
        validate_column_options(list(self.types), self.ignore, graphs)
        if len(graphs) == len(SIDES):
            graphs = reconcile_types(GraphPair(*graphs)).graphs
        for side, graph in enumerate(graphs):
            warn_ambiguous_types(graph, side)
        return graphs

    def read_sources(self, registry: Registry, sources: Mapping[str, Any], images: Sequence[str]) -> dict[str, Graph]:
        """Read the named `sources` with the left options, and the image directories `images` in the same order.

        Ambiguous types are resolved between the first source and each other one.
        """
        image_directories = dict(zip(sources, images, strict=False))
        graphs = [
            self.changed(left_images=image_directories.get(name))._read_graph(registry, 0, source)
            for name, source in sources.items()
        ]
        validate_column_options(list(self.types), self.ignore, graphs)
        for index in range(1, len(graphs)):
            graphs[0], graphs[index] = reconcile_types(GraphPair(graphs[0], graphs[index])).graphs
        for name, graph in zip(sources, graphs, strict=True):
            warn_ambiguous_types(graph, None)
            _log_summary(name, graph)
        return dict(zip(sources, graphs, strict=True))

    def read_batch(
        self,
        registry: Registry,
        source: Any,
        side: int,
        stored: Graph,
        context: StoredSchemaContext | None,
        images: str | None,
    ) -> Graph:
        """Read new records for the graph `stored` from `source`, under the stored schema `context`.

        A new source has no `context`, and takes only the names and kinds of the stored attributes.
        """
        inputs = self.changed(**{f"{SIDES[side]}_images": images})
        if context:
            graph = inputs._read_graph(
                registry, side, source, stored_context=context, known_columns=(*context.schema.columns,)
            )
        else:
            types = stored.types or {}
            kinds = {name: types[name].kind for name in stored.attributes if not types[name].listed}
            inputs = inputs.changed(types=kinds | self.types)
            graph = inputs._read_graph(registry, side, source, known_columns=(*stored.attributes,))
            graph = resolve_ambiguous_types(graph, stored)
            warn_ambiguous_types(graph, None)
            _log_summary("the new source", graph)
        if not {*graph.attributes, *graph.relations} & {*stored.attributes, *stored.relations}:
            names = format_names(stored.attributes.to_list())
            raise MMEAError(f"the new records have no value in any of the run's columns, which are {names}")
        return self.embed_graph_images(graph, stored.images is not None)

    def embed_pair_images(self, pair: GraphPair, uses_images: bool) -> GraphPair:
        """Return `pair` with image features, if the method `uses_images` and both graphs have any."""
        features = self.image_features(pair) if uses_images and self.image_features else None
        if features is None:
            if pair.left.image_files or pair.right.image_files:
                cause = "only one graph has any" if uses_images else "the recipe reads none"
                log.warning("Images are not compared, since %s.", cause)
            return pair
        left_rows, right_rows = slice(len(pair.left)), slice(len(pair.left), None)
        left, right = (
            attrs.evolve(graph, images=Features(features.values[rows], features.present[rows]))
            for graph, rows in ((pair.left, left_rows), (pair.right, right_rows))
        )
        return GraphPair(left, right)

    def embed_graph_images(self, graph: Graph, uses_images: bool) -> Graph:
        """Return the single `graph` with image features, if the method `uses_images`."""
        return self.embed_pair_images(GraphPair(graph, graph), uses_images).left if graph.image_files else graph

    def describe_origin(self, left: Any, right: Any) -> Settings:
        """Return the settings, with absolute paths, from which the graphs `left` and `right` can be read again."""
        settings = serialize_options(self) | {"left": left, "right": right}
        for key in (*SIDES, "left_images", "right_images"):
            settings[key] = str(Path(settings[key]).resolve()) if isinstance(settings[key], str | Path) else None
        return {key: value for key, value in settings.items() if value or key not in OPTIONAL_SETTINGS}

    def _read_graph(self, registry: Registry, side: int, source: Any, **extra_hints: Any) -> Graph:
        """Read `source` with the options of `side`. `extra_hints` are further fields of the reading options."""
        reader, images, key, encoding = (
            getattr(self, f"{SIDES[side]}_{option}") for option in ("reader", "images", "key", "encoding")
        )
        types = {column: self.types[name] for name in self.types if (column := strip_side_prefix(name, side))}
        ignore = tuple(column for name in self.ignore if (column := strip_side_prefix(name, side)))
        graph = read_graph(registry, source, side, reader, ReadOptions(key, types, ignore, encoding, **extra_hints))
        return _attach_image_files(graph, Path(source) if isinstance(source, str | Path) else None, images, side)


def _attach_image_files(graph: Graph, source: Path | None, images: str | None, side: int) -> Graph:
    """Attach the images that the values of `graph` name, or else those in the directory `images` or `source/images`."""
    if not images and source and (source / "images").is_dir():
        images = str(source / "images")
    directories = [Path(images)] if images else []
    if source:
        directories.append(source if source.is_dir() else source.parent)
    graph = attach_referenced_images(graph, [*directories, Path()])
    if images and not graph.image_files:
        graph = attrs.evolve(graph, image_files=picture_files(Path(images), graph))
        if not graph.image_files:
            raise MMEAError(f"{images}: holds no image that is named after an entity of the {SIDES[side]} graph")
    return graph


def _log_summary(name: str, graph: Graph) -> None:
    counts = {
        "entities": len(graph),
        "triples": len(graph.triples),
        "values": len(graph.facts),
        "with images": len(graph.image_files),
    }
    sizes = ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)
    log.info("%s", "\n  ".join([f"{name}: {sizes}", *summarize_schema(graph)]))


def to_source_list(sources: Any) -> list[Any]:
    """Convert `sources`, which is None, one path or data frame, or several, to a list."""
    if sources is None:
        return []
    return list(sources) if isinstance(sources, list | tuple) else [sources]


@contextmanager
def override_featurizer_device(method: Options, device: str) -> Iterator[None]:
    """Set `device` temporarily on the featurizers of `method` whose device is `auto`. The recipe does not record it."""
    featurizers = [part for _, part in iterate_options(method) if isinstance(part, Featurizer)]
    featurizers = [featurizer for featurizer in featurizers if vars(featurizer).get("device") == "auto"]
    for featurizer in featurizers:
        vars(featurizer)["device"] = device
    try:
        yield
    finally:
        for featurizer in featurizers:
            vars(featurizer)["device"] = "auto"


def list_input_paths(origin: Settings) -> list[Any]:
    """List every file and directory that the input settings `origin` name."""
    vectors = origin.get("image_features") or {}
    return [*(origin.get(side), origin.get(f"{side}_images"), vectors.get(side)) for side in SIDES]


def relocate_input_paths(origin: Settings, directory: Path) -> Settings:
    """Rewrite the paths in `origin` that lie in the common directory of both graphs to lie in `directory`."""
    if not directory.is_dir():
        raise MMEAError(f"--source: {directory} is not a directory. Name the one that holds the run's graphs now.")
    old_directory = Path(os.path.commonpath([Path(origin.get(side) or ".").absolute().parent for side in SIDES]))

    def relocate_paths(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: relocate_paths(item) if key in PATH_OPTIONS else item for key, item in value.items()}
        path = Path(value).absolute() if value else None
        if path and path.is_relative_to(old_directory):
            return str(directory / path.relative_to(old_directory))
        return value

    return relocate_paths(origin)


def reload_graphs(origin: Settings, uses_images: bool, registry: Registry) -> GraphPair:
    """Read the graphs that the input settings `origin` describe, with image features if `uses_images`."""
    if not all(origin.get(side) for side in SIDES):
        raise MMEAError("the run was made from data frames, which cannot be read again")
    inputs = build_options(Inputs, {key: value for key, value in origin.items() if key not in SIDES}, registry)
    return inputs.embed_pair_images(inputs.read_pair(registry, origin["left"], origin["right"]), uses_images)


def read_known_links(registry: Registry, sources: Sequence[Any], pair: GraphPair) -> Verdicts:
    """Read and merge the link files `sources` for `pair`. A later file overrides an earlier one."""
    decisions: dict[tuple[int, int], bool] = {}
    unresolved: dict[tuple[str, ...], tuple[str, ...]] = {}
    for source in sources:
        verdicts = read_links(registry, source, pair)
        unresolved |= {(*row[:2], *row[3:]): row for row in verdicts.unresolved_decisions}
        for links, is_match in ((verdicts.same, True), (verdicts.different, False)):
            pairs = [(left, right) for left, right in links.tolist()]
            if overridden_count := sum(decisions.get(link, is_match) != is_match for link in pairs):
                log.warning("%s: overrules an earlier file on %d pairs", source, overridden_count)
            decisions |= dict.fromkeys(pairs, is_match)
    accepted, rejected = (
        np.array(sorted(link for link in decisions if decisions[link] == is_match), np.int64).reshape(-1, 2)
        for is_match in (True, False)
    )
    return Verdicts(accepted, rejected, unresolved_decisions=tuple(unresolved.values()))

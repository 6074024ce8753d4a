"""The command `mmea data`. Its imports are lazy, so that listing data sets starts quickly."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import attrs

from mmea.core.catalog import Published, get_data_directory
from mmea.core.registry import Registry
from mmea.support.console import print_table
from mmea.support.errors import MMEAError, convert_system_errors, escape_control_characters, unknown
lazy from mmea.core.builder import build_options
lazy from mmea.core.settings import merge_settings
lazy from mmea.datasets.download import fetch_dataset
lazy from mmea.datasets.export import export_pair, get_file_names
lazy from mmea.datasets.loader import Data
lazy from mmea.graphs.components import Reader
lazy from mmea.graphs.loading.inputs import Inputs
lazy from mmea.graphs.model.graph import GraphPair
lazy from mmea.graphs.output.statistics import DatasetStatistics, GraphStatistics
lazy from mmea.graphs.schema.column_options import parse_type_options, split_names
lazy from mmea.support.files import validate_output_path

PARAMETERS_BY_ACTION = {
    "list": ("source",),
    "fetch": ("source", "mirror"),
    "inspect": ("source", "right"),
    "generate": ("out", "format", "overwrite"),
}
GRAPH_FORMATS = ("parquet", "tsv", "csv")


@attrs.frozen
class GeneratedFiles:
    """The result of `mmea data generate`."""

    files: dict[str, Path]
    """The written paths, by the parameter of `mmea.align` that takes each."""


@convert_system_errors()
def data(
    action: Literal["list", "fetch", "inspect", "generate"] = "list",
    source: str | Path | None = None,
    right: str | Path | None = None,
    out: str | Path | None = None,
    format: Literal["parquet", "tsv", "csv"] | None = None,
    mirror: str | None = None,
    overwrite: bool = False,
    types: Sequence[str] = (),
    ignore: Sequence[str] = (),
    **overrides: Any,
) -> Any:
    """List or fetch published data sets, show the statistics of any data, or generate a pair of graphs as files.

    Args:
        action: From Python, `list` and `fetch` return the data sets by name, `inspect` the statistics, and `generate`
            the files.
        source: A data set's name, a family such as `dbp15k`, or `all`. For `inspect`, also a directory or a file.
        right: For `inspect`, the second graph, if `source` contains only one.
        out: The output directory of `generate`.
        format: The format of the generated graphs; by default Parquet.
        mirror: A URL that replaces the host of each file for `fetch`; by default MMEA_MIRROR.
        overwrite: Replace the files in `out`.
        types: For `inspect`, COLUMN=TYPE, as for `mmea align`.
        ignore: For `inspect`, a column to exclude.
        overrides: An option of the reader, such as `--entities 50000` (see `mmea plugins demo`), or `--seed_ratio`.
            For your own files, `--left_key` and the other input options of `mmea align`.
    """
    overrides |= {key: value for key, value in (("types", types), ("ignore", ignore)) if value}
    options = {"source": source, "right": right, "out": out, "format": format, "mirror": mirror, "overwrite": overwrite}
    _validate_options(action, options, overrides)
    registry = Registry()
    if action == "list":
        return _select_datasets(registry, str(source or "all"))
    if action == "generate":
        return _generate_files(registry, out, format or "parquet", overwrite, overrides)
    if not source:
        raise MMEAError(f"data {action}: name a data set, as in `mmea data {action} NAME`. `mmea data` lists them.")
    if action == "inspect":
        return _inspect_source(registry, str(source), right, overrides)
    datasets = _select_datasets(registry, str(source))
    for name, dataset in datasets.items():
        fetch_dataset(name, dataset, mirror)
    return datasets


def _validate_options(action: str, options: dict[str, Any], overrides: dict[str, Any]) -> None:
    if action not in PARAMETERS_BY_ACTION:
        raise unknown("data", "action", action, PARAMETERS_BY_ACTION)
    unsupported = {key: value for key, value in options.items() if value and key not in PARAMETERS_BY_ACTION[action]}
    if action in ("list", "fetch"):
        unsupported |= overrides
    if unsupported:
        key, value = next(iter(unsupported.items()))
        raise MMEAError(f"data {action}: does not accept {key} '{value}'. See `mmea data --help`.")


def _select_datasets(registry: Registry, selector: str) -> dict[str, Published]:
    """Return the data sets that match `selector`: a name, a family or "all"."""
    families = {name: name.partition("/")[0] for name in registry.datasets}
    names = [name for name, family in families.items() if selector in (name, family, "all")]
    if not names and selector != "all":
        raise unknown("data", "data set", selector, {*families, *families.values(), "all"})
    return {name: registry.datasets[name] for name in names}


def _build_data_section(registry: Registry, settings: dict[str, Any], reader_options: dict[str, Any]) -> Data:
    """Build `Data` from `settings`, and apply `reader_options` to the reader that recognises its source."""
    section = build_options(Data, settings, registry, "data")
    if not reader_options:
        return section
    reader_class = type(section.resolve_source(registry)[0])
    valid_names = attrs.fields_dict(reader_class)
    for name in reader_options:
        if name not in valid_names:
            raise unknown(f"--{name}", "option", name, valid_names)
    reader = build_options(reader_class, reader_options | {"use": reader_class}, registry, "data.reader")
    return section.changed(reader=reader)


def _inspect_source(
    registry: Registry, source: str, right: str | Path | None, overrides: dict[str, Any]
) -> DatasetStatistics:
    path = Path(source)
    is_pair = any(
        isinstance(reader, Reader) and reader.recognises(path) for reader in registry.instantiate_defaults("reader")
    )
    if not right and (is_pair or not path.exists()):
        return DatasetStatistics.from_dataset(
            _build_data_section(registry, {"source": source}, overrides).read(registry)
        )
    for key in overrides:
        if key.partition(".")[0] not in attrs.fields_dict(Inputs):
            raise MMEAError(f"--{key}: unknown option of `data inspect` for the files of single graphs")
    columns = {
        "types": parse_type_options(overrides.get("types", ())),
        "ignore": split_names(overrides.get("ignore", ())),
    }
    inputs = build_options(Inputs, merge_settings({}, overrides) | columns, registry)
    graphs = inputs.read_graphs(registry, *filter(None, (source, right)))
    return DatasetStatistics(
        tuple(map(GraphStatistics.from_graph, graphs)), GraphPair(graphs[0], graphs[-1]).fingerprint()
    )


def _generate_files(
    registry: Registry, out: str | Path | None, graph_format: str, overwrite: bool, overrides: dict[str, Any]
) -> GeneratedFiles:
    if not out:
        raise MMEAError("data generate: specify the output directory with --out")
    if graph_format not in GRAPH_FORMATS:
        raise unknown("--format", "format", graph_format, GRAPH_FORMATS)
    if Path(out).is_file():
        raise MMEAError(f"--out: {out} is a file, not a directory")
    paths = {key: Path(out, name) for key, name in get_file_names(graph_format).items()}
    for path in paths.values():
        validate_output_path(path, overwrite)
    settings = {"source": "demo", "seed_ratio": overrides.pop("seed_ratio", None)}
    pair, split = _build_data_section(registry, settings, overrides).load(registry, 0, "paper")
    return GeneratedFiles(export_pair(pair, split, paths))


def show(result: dict[str, Published] | DatasetStatistics | GeneratedFiles) -> None:
    """Print the `result` of any action."""
    if isinstance(result, dict):
        _print_datasets(result)
    elif isinstance(result, GeneratedFiles):
        _print_align_command(result.files)
    else:
        _print_statistics(result)


def _print_align_command(paths: dict[str, Path]) -> None:
    arguments = []
    for key, path in paths.items():
        arguments += [str(path)] if key in ("left", "right") else [f"--{key}", str(path)]
    print("Written. To align them:\nmmea align", shlex.join(arguments))


def _print_datasets(datasets: dict[str, Published]) -> None:
    rows = (_format_dataset_row(name, dataset) for name, dataset in datasets.items())
    print_table(["name", "description", "seeds", "directory", "image vectors"], rows)
    print(f"\nPaths are under {get_data_directory()}")
    for instructions in dict.fromkeys(dataset.images_from for dataset in datasets.values() if dataset.images_from):
        print(instructions)
    names_by_credit: dict[str, list[str]] = {}
    for name, dataset in datasets.items():
        names_by_credit.setdefault(f"{dataset.credit}. Licence: {dataset.licence}.", []).append(name)
    print("", *(f"{', '.join(names)}: {credit}" for credit, names in names_by_credit.items()), sep="\n")


def _format_dataset_row(name: str, dataset: Published) -> list[str]:
    seed_ratio = f"{dataset.seed_ratio:.0%}" if dataset.seed_ratio else ""
    images = _format_path(dataset.images, (get_data_directory() / dataset.images).exists()) if dataset.images else ""
    return [name, dataset.description, seed_ratio, _format_path(dataset.folder, not dataset.missing), images]


def _format_path(path: str, exists: bool) -> str:
    return f"{path} ({'present' if exists else 'absent'})"


def _print_statistics(statistics: DatasetStatistics) -> None:
    graphs = statistics.graphs
    rows = [[key, *(f"{graph.counts[key]:,}" for graph in graphs)] for key in graphs[0].counts]
    rows += [[f"with {key}", *(f"{graph.coverage[key]:.1%}" for graph in graphs)] for key in graphs[0].coverage]
    sides = ("graph",) if len(graphs) == 1 else ("left", "right")
    print_table(["", *sides], rows)
    print()
    for side, graph in zip(sides, graphs, strict=True):
        if graph.schema_summary:
            print(escape_control_characters("\n  ".join([f"{side}:", *graph.schema_summary])), end="\n\n")
    if statistics.links:
        subsets = ", ".join(f"{count:,} {subset}" for subset, count in statistics.links.items() if subset != "all")
        print(f"Links: {statistics.links['all']:,}" + (f" ({subsets})" if subsets else ""))
    print(f"Fingerprint: {statistics.fingerprint}")

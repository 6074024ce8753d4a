"""The run directory: its files, its format version, and how it is written and replaced."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import attrs
import numpy as np
import polars as pl

from mmea.core.builder import build_options, fill_missing_defaults, serialize_options
from mmea.core.checksums import compute_dependency_checksums, compute_files_checksum, find_changed_dependency
from mmea.core.registry import Registry
from mmea.core.settings import (
    METADATA_KEYS,
    Settings,
    describe_first_difference,
    dump_yaml,
    merge_settings,
    read_yaml,
    to_string_list,
)
from mmea.graphs.model.graph import GraphPair, Split
from mmea.matching.matcher import Matcher, State
from mmea.matching.method import Method
from mmea.runs import staging
from mmea.support.errors import MMEAError
from mmea.support.files import lock_directory, read_arrays, read_json, write_arrays, write_atomically, write_text
lazy from mmea.training.parts import EmbeddingMatcher

RUN_FORMAT_VERSION = 2
"""The version in `run.json`. Version 2 only adds keys to `matcher.npz`; `runs.records` migrates them."""
METRICS_FORMAT_VERSION = 1
"""The version in `metrics.json` and `valid.json`."""
METRICS_FILE_NAME = "metrics.json"
TRIAL_FILE_NAME = "valid.json"
"""The only file that a finished trial of `tune` leaves."""
HEADER_FILE_NAME = "run.json"
STATE_FILE_NAME = "matcher.npz"
CHECKPOINT_FILE_NAME = "checkpoint.npz"
LOG_FILE_NAME = "log.jsonl"
ENTITIES_FILE_NAME = "entities.parquet"
SPLIT_FILE_NAME = "split.npz"
RECIPE_FILE_NAME = "recipe.yaml"
RUN_FILE_NAMES = (
    METRICS_FILE_NAME,
    STATE_FILE_NAME,
    CHECKPOINT_FILE_NAME,
    LOG_FILE_NAME,
    ENTITIES_FILE_NAME,
    SPLIT_FILE_NAME,
    RECIPE_FILE_NAME,
    HEADER_FILE_NAME,
)
"""In deletion order: `metrics.json` marks a run as finished, and `run.json` marks a directory as a run."""
COMMAND_BY_DATA_KEY = frozendict(own="align", clusters="cluster")
"""The command that wrote a run, by the key of its input settings in the recipe's `data` section."""


class RunConflictError(MMEAError):
    """The directory holds a damaged run, or one with another recipe, input fingerprint or dependency checksum."""


class RunVersionError(MMEAError):
    """The run has a format version that this release cannot read."""


@attrs.frozen(eq=False, slots=False)
class RunSpecification:
    """Everything that identifies a run."""

    method: Method
    data_settings: Settings
    """The `data` section of the stored recipe."""
    pair: GraphPair
    split: Split
    fingerprint: str = attrs.field(default=attrs.Factory(lambda self: self.pair.fingerprint(), takes_self=True))
    """The checksum of the graphs as they were read from the input files."""
    option_name: str = "--out"
    """The option that names the run directory, for error messages."""

    @property
    def recipe(self) -> Settings:
        """The content of `recipe.yaml`."""
        return serialize_options(self.method) | {"data": self.data_settings}

    @cached_property
    def dependency_checksums(self) -> dict[str, str]:
        """The checksums of the plugin code and of the files that `fingerprint` does not cover."""
        checksums = compute_dependency_checksums(self.method)
        image_paths = [*paths for graph in self.pair.graphs for paths in graph.image_files.values()]
        if image_paths:
            return checksums | {"an image file": compute_files_checksum(filter(Path.is_file, image_paths))}
        return checksums


@attrs.frozen(slots=False)
class Run:
    """A run directory. Reading it executes no code, except installed plugins and what the registry trusts."""

    folder: Path

    @classmethod
    def open(cls, folder: str | Path) -> Self:
        """Return the finished run in `folder`, or raise `MMEAError`."""
        run = cls(Path(folder))
        run.read_header()
        if not run.finished:
            command = run._get_command_name()
            raise MMEAError(f"{folder}: the run is not finished. Repeat its `mmea {command}` command to resume it.")
        return run

    @classmethod
    def get_default_run(cls, method: Method, data_settings: Settings) -> Self:
        """Return the default directory under `runs/` for `method` and `data_settings`."""
        settings = serialize_options(method) | {"data": data_settings}
        run = cls(_build_default_path(method, settings))
        if not run.folder.exists():
            run = cls._find_by_settings(method, settings) or run
        checksums = compute_dependency_checksums(method)
        with suppress(MMEAError):
            if find_changed_dependency(run.read_header().get("code", {}), checksums):
                return cls(_build_default_path(method, [settings, checksums]))
        return run

    @classmethod
    def _find_by_settings(cls, method: Method, settings: Settings) -> Self | None:
        """Find a run that was named before `method` gained an option, and so has another checksum in its name."""
        for path in sorted(Path("runs").glob(f"*/{RECIPE_FILE_NAME}")):
            with suppress(MMEAError):
                run = cls(path.parent)
                has_same_name = path.parent.name.rpartition("-")[0] == method.name
                if has_same_name and fill_missing_defaults(run.recipe, method) == settings:
                    return run
        return None

    def get_path(self, name: str) -> Path:
        """Return the path of the run's file `name`."""
        return staging.resolve_path(self.folder, name)

    @property
    def file_paths(self) -> list[Path]:
        """The paths of all files that a run can have."""
        return [self.folder / name for name in RUN_FILE_NAMES]

    @property
    def finished(self) -> bool:
        """Whether the run is complete."""
        return self.get_path(METRICS_FILE_NAME).exists()

    @property
    def checkpoint(self) -> Path:
        """The path of the training checkpoint."""
        return self.get_path(CHECKPOINT_FILE_NAME)

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        return read_json(self.get_path(METRICS_FILE_NAME), METRICS_FORMAT_VERSION)

    @property
    def fingerprint(self) -> str:
        """The checksum of the input graphs."""
        return self.read_header()["data"]

    @cached_property
    def recipe(self) -> Settings:
        """The recipe, with every default spelled out."""
        path = self.get_path(RECIPE_FILE_NAME)
        recipe = read_yaml(path)
        if not isinstance(recipe.get("data"), dict):
            raise MMEAError(f"{path}: missing or damaged (it has no `data` section)")
        return recipe

    @cached_property
    def split(self) -> Split:
        """The training, validation and test links, as rows."""
        arrays = read_arrays(self.get_path(SPLIT_FILE_NAME))
        return Split(arrays["train"], arrays["valid"], arrays["test"])

    @cached_property
    def entities(self) -> tuple[pl.Series, pl.Series]:
        """The identifiers of each graph, by row."""
        return self._entity_table["left"].drop_nulls(), self._entity_table["right"].drop_nulls()

    @property
    def names(self) -> list[pl.Series | None]:
        """The entity names of each graph by row, or None for a graph without names."""
        return [self._entity_table.get_column(f"{side}_name", default=None) for side in ("left", "right")]

    @cached_property
    def _entity_table(self) -> pl.DataFrame:
        path = self.get_path(ENTITIES_FILE_NAME)
        try:
            return pl.read_parquet(path, glob=False).select("left", "right", pl.col("^.*_name$"))
        except (OSError, pl.exceptions.PolarsError) as error:
            raise MMEAError(f"{path}: missing or damaged ({error})") from error

    @property
    def input_settings(self) -> Settings | None:
        """The input paths and read options of a run of `align`, or None for another run."""
        return self.recipe["data"].get("own")

    @property
    def sizes(self) -> tuple[int, int]:
        """The entity count of each graph."""
        return len(self.entities[0]), len(self.entities[1])

    @cached_property
    def state(self) -> State:
        """The fitted state of the matcher. For an embedding matcher, it has the arrays `left` and `right`."""
        return read_arrays(self.get_path(STATE_FILE_NAME))

    def read_header(self) -> dict[str, Any]:
        """Read `run.json`, and validate its format version."""
        path = self.get_path(HEADER_FILE_NAME)
        if not path.exists():
            raise MMEAError(f"{self.folder}: not a run directory (it has no {HEADER_FILE_NAME})")
        header = read_json(path)
        if header["format"] not in range(1, RUN_FORMAT_VERSION + 1):
            raise RunVersionError(
                f"{path}: has format {header['format']}, but this version of mmea reads formats 1 to "
                f"{RUN_FORMAT_VERSION}"
            )
        return header

    def build_matcher(self, registry: Registry, overrides: Mapping[str, Any]) -> Matcher:
        """Build the run's matcher. `overrides` may select another one that scores the same embeddings."""
        for key in overrides:
            if key.partition(".")[0] != "matcher":
                raise MMEAError(f"--{key}: unknown option. Of a finished run's recipe, only `matcher` can be changed.")
        if registry.trusting:
            registry.add_files(to_string_list(self.recipe.get("plugins")))
        settings = merge_settings(self.recipe, overrides).get("matcher")
        matcher = build_options(Matcher, settings, registry, "matcher")  # type: ignore[type-abstract]
        if overrides and not (isinstance(matcher, EmbeddingMatcher) and self.state.keys() >= {"left", "right"}):
            raise MMEAError("matcher: only matchers of embeddings can be changed on a finished run. Use `mmea fit`.")
        return matcher

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other writers, and complete a commit that was interrupted."""
        with lock_directory(self.folder, "run"):
            staging.apply_committed_files(self.folder)
            yield

    @contextmanager
    def open_for_writing(self, specification: RunSpecification, *, overwrite: bool) -> Iterator[Run]:
        """Yield the run to which `specification` is to be written. The caller must hold `lock`.

        A stored run with the same specification is resumed, unless `overwrite` is set. A stored result stays intact
        until its successor, which is written to the staging directory, is finished.
        """
        successor = Run(self.folder / staging.STAGING_DIRECTORY_NAME)
        resumes_successor = not overwrite and successor.is_resumable(specification)
        is_replaced = overwrite or self._is_disposable()
        if not (is_replaced or resumes_successor):
            self.validate_identity(specification)
        if not (resumes_successor or (is_replaced and self._has_result())):
            self._initialize_directory(specification, resume=not is_replaced)
            yield self
            return
        if not resumes_successor:
            staging.discard_staged_files(self.folder)
        self._clear_cache()
        try:
            successor._initialize_directory(specification, resume=resumes_successor)
            yield successor
            if successor.finished:
                obsolete_names = [name for name in RUN_FILE_NAMES if not successor.get_path(name).exists()]
                staging.commit_staged_files(self.folder, obsolete_names)
        finally:
            if not successor.checkpoint.exists():
                staging.discard_staged_files(self.folder)

    @contextmanager
    def replace_state(self, state: State) -> Iterator[None]:
        """Stage `state`, and commit it if the block raises no exception. The caller must hold `lock`."""
        staging.discard_staged_files(self.folder)
        staging_directory = self.folder / staging.STAGING_DIRECTORY_NAME
        header = self.read_header() | {"format": RUN_FORMAT_VERSION}
        try:
            write_arrays(staging_directory / STATE_FILE_NAME, state)
            write_text(staging_directory / HEADER_FILE_NAME, json.dumps(header) + "\n")
            yield
            staging.commit_staged_files(self.folder)
            self._clear_cache()
        finally:
            staging.discard_staged_files(self.folder)

    def write_log(self, lines: list[dict[str, Any]], appended: bool) -> None:
        """Write all `lines` to the epoch log or, if `appended` is set, append the last one."""
        path = self.folder / LOG_FILE_NAME
        if appended:
            with path.open("a") as file:
                file.write(json.dumps(lines[-1]) + "\n")
        else:
            write_text(path, "".join(json.dumps(line) + "\n" for line in lines))

    def finish(self, state: State, metrics: Mapping[str, Any]) -> None:
        """Write `state` and `metrics`, which marks the run as finished."""
        header = self.read_header() | {"format": RUN_FORMAT_VERSION}  # an earlier release may have started the run
        write_text(self.folder / HEADER_FILE_NAME, json.dumps(header) + "\n")
        write_arrays(self.folder / STATE_FILE_NAME, state)
        write_text(
            self.folder / METRICS_FILE_NAME, json.dumps({"format": METRICS_FORMAT_VERSION, **metrics}, indent=2) + "\n"
        )

    def is_resumable(self, specification: RunSpecification) -> bool:
        """Return whether the directory holds a checkpoint of `specification`."""
        with suppress(MMEAError):
            return self.checkpoint.exists() and self._find_difference(specification) is None
        return False

    def validate_identity(self, specification: RunSpecification) -> None:
        """Raise `RunConflictError` if the directory holds a damaged run, or another than `specification`."""
        stored_names = [name for name in RUN_FILE_NAMES if self.get_path(name).exists()]
        if not stored_names:
            return
        remedy = f"Choose another {specification.option_name}"
        if HEADER_FILE_NAME not in stored_names:
            raise MMEAError(f"{self.folder} is not a run, but holds a {stored_names[0]}. {remedy}.")
        try:
            difference = self._find_difference(specification)
            if self.finished and not difference:
                _ = self.metrics, self.entities, self.split, self.state  # reading a damaged file raises
        except MMEAError as error:
            raise RunConflictError(f"{error}. {remedy}, or pass --overwrite to replace the run.") from error
        if difference:
            raise RunConflictError(f"{self.folder} holds another run: {difference}. {remedy}, or pass --overwrite.")

    def _find_difference(self, specification: RunSpecification) -> str | None:
        """Describe the first difference between the stored run and `specification`, or return None."""
        header, recipe = self.read_header(), specification.recipe

        def select_identifying_settings(settings: Settings) -> Settings:
            # The fingerprint identifies the data, so its path may change.
            return merge_settings(
                {key: settings.get(key) for key in recipe if key not in METADATA_KEYS}, {"data.source": ""}
            )

        if self.get_path(RECIPE_FILE_NAME).exists():
            stored_settings = select_identifying_settings(fill_missing_defaults(self.recipe, specification.method))
            if difference := describe_first_difference(stored_settings, select_identifying_settings(recipe)):
                return difference
        stored_split = self.split if self.get_path(SPLIT_FILE_NAME).exists() else specification.split
        stored_links, links = attrs.astuple(stored_split), attrs.astuple(specification.split)
        has_same_split = all(map(np.array_equal, stored_links, links, strict=True))
        if header["data"] != specification.fingerprint or not has_same_split:
            return "the data differs"
        dependency = find_changed_dependency(header.get("code", {}), specification.dependency_checksums)
        return f"{dependency} has changed" if dependency else None

    def _has_result(self) -> bool:
        return self.finished or self.get_path(STATE_FILE_NAME).exists()

    def _is_disposable(self) -> bool:
        """Return whether the run failed before it stored a checkpoint or a result."""
        return self.get_path(HEADER_FILE_NAME).exists() and not (self._has_result() or self.checkpoint.exists())

    def _initialize_directory(self, specification: RunSpecification, *, resume: bool) -> None:
        """Write the files that describe `specification`. Unless `resume` is set, delete the stored files first."""
        if not resume:
            for path in self.file_paths:
                path.unlink(missing_ok=True)
            self._clear_cache()
        if self.get_path(ENTITIES_FILE_NAME).exists():
            return
        checksums = specification.dependency_checksums
        header = {"format": RUN_FORMAT_VERSION, "data": specification.fingerprint, "code": checksums}
        split = specification.split
        write_text(self.folder / HEADER_FILE_NAME, json.dumps(header) + "\n")
        write_text(self.folder / RECIPE_FILE_NAME, dump_yaml(specification.recipe))
        write_arrays(self.folder / SPLIT_FILE_NAME, {"train": split.train, "valid": split.valid, "test": split.test})
        self.write_log([], appended=False)
        with write_atomically(self.folder / ENTITIES_FILE_NAME) as temporary_path:
            _build_entity_table(specification.pair).write_parquet(temporary_path)

    def _clear_cache(self) -> None:
        for name in ("recipe", "split", "entities", "_entity_table", "state"):
            vars(self).pop(name, None)

    def _get_command_name(self) -> str:
        with suppress(MMEAError):
            for key in COMMAND_BY_DATA_KEY.keys() & self.recipe["data"].keys():
                return COMMAND_BY_DATA_KEY[key]
        return "fit"


def _build_default_path(method: Method, identity: Any) -> Path:
    return Path(f"runs/{method.name}-{zlib.crc32(dump_yaml(identity).encode()):08x}")


def _build_entity_table(pair: GraphPair) -> pl.DataFrame:
    """Tabulate the identifiers and names of both graphs, padding the smaller graph with nulls."""
    columns = {
        name: column.extend_constant(None, max(pair.sizes) - len(graph))
        for side, graph in zip(("left", "right"), pair.graphs, strict=True)
        for name, column in ((side, graph.entities), (f"{side}_name", graph.names))
        if column is not None
    }
    return pl.DataFrame(columns)

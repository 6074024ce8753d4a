"""Multi-modal entity alignment. These are the public names; each loads on first use, to keep start-up quick."""

# ruff: noqa: F401
lazy from mmea.alignment import align
lazy from mmea.clustering import cluster
lazy from mmea.commands.data import data
lazy from mmea.commands.evaluate import evaluate
lazy from mmea.commands.explain import explain
lazy from mmea.commands.plugins import plugins
lazy from mmea.commands.predict import predict
lazy from mmea.commands.recipes import recipes
lazy from mmea.commands.report import report
lazy from mmea.commands.sweep import sweep
lazy from mmea.commands.tune import tune
lazy from mmea.core.catalog import Download, Published, cache_folder
lazy from mmea.core.component import Component, Options, not_negative, positive, share
lazy from mmea.core.hookspecs import Components, hookimpl
lazy from mmea.core.registry import Registry
lazy from mmea.datasets.loader import Data
lazy from mmea.experiment import fit
lazy from mmea.graphs.components import FORMULA, Featurizer, GraphReader, LinkReader, Reader, Verdicts, Writer
lazy from mmea.graphs.loading.images import open_picture, picture_files
lazy from mmea.graphs.model.findings import Findings, Reasons
lazy from mmea.graphs.model.fingerprints import (
    FingerprintIndex,
    compute_fingerprints,
    encode_attribute,
    find_numbered_records,
    restrict_fingerprint,
)
lazy from mmea.graphs.model.graph import (
    Dataset,
    Features,
    Graph,
    GraphPair,
    Indices,
    Links,
    Split,
    chained,
    no_links,
    positions,
    unlinked,
)
lazy from mmea.graphs.model.values.folding import fold_text
lazy from mmea.graphs.schema.statements import Statements, name_rank, with_names
lazy from mmea.graphs.schema.table import ForeignKey, Table
lazy from mmea.matching.additions import Addition, Reopened
lazy from mmea.matching.matcher import Device, Matcher, State, Task
lazy from mmea.matching.scores import Pairs, Scores, SparseScores, mutual_best
lazy from mmea.matching.sources import Anchors, Measures, Rows, Source, Witness
lazy from mmea.runs.directory import Run
lazy from mmea.runs.trained import TrainedModel, load_model
lazy from mmea.support.console import progress
lazy from mmea.support.errors import MMEAError, unknown
lazy from mmea.support.files import read_arrays, write_arrays
lazy from mmea.support.memory import refuse_beyond_memory, release_memory
lazy from mmea.support.randomness import stream
lazy from mmea.training.device import choose_device
lazy from mmea.training.kernels.contrastive import InBatch, Logits, distillation, info_nce, resolve
lazy from mmea.training.kernels.rounding import rounded
lazy from mmea.training.kernels.similarity import Similarity
lazy from mmea.training.kernels.sparse import Backend, Edges, TorchBackend
lazy from mmea.training.optimiser import AdamW, Curve, Optimiser
lazy from mmea.training.parts import (
    Augmentation,
    Context,
    EmbeddingMatcher,
    Encoder,
    Fusion,
    Imputer,
    Loss,
    Moment,
    Terms,
    Weighting,
)
lazy from mmea.training.recipe import Recipe, load_recipe
lazy from mmea.training.sampler import Batch, Sampler
lazy from mmea.training.schedule import Schedule, Seeds, Stage
lazy from mmea.training.views import Embeddings, Provided, View, Views, concatenate, presence, unit
lazy from mmea.updating import Lookup, update

__all__ = sorted(name for name in dir() if not name.startswith("_"))

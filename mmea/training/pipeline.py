"""The training pipeline: compute features, train the model, and fit the matcher."""

import logging
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

import attrs

from mmea.graphs.model.graph import Features, GraphPair, Indices, Split, no_links
from mmea.matching.matcher import Task
from mmea.matching.method import LogCallback, Solution
from mmea.matching.metrics import Metrics, rank_links, select_candidates, summarize_ranks
from mmea.matching.scores import Scores
from mmea.support.console import progress
from mmea.support.errors import MMEAError
from mmea.support.memory import refuse_beyond_memory
from mmea.training.checkpoint import Checkpoint
from mmea.training.device import choose_device, retain_freed_memory, use_deterministic_kernels
from mmea.training.featurization import FeaturizerRunner
from mmea.training.kernels.similarity import Similarity, force_exact_search
from mmea.training.model import Model
from mmea.training.parts import EmbeddingMatcher
from mmea.training.recipe import Recipe
from mmea.training.trainer import Trainer

log = logging.getLogger("mmea")

MEMORY_ADVICE = "Lower --width, or use --recipe evidence."


def train_recipe(
    recipe: Recipe,
    task: Task,
    runner: FeaturizerRunner,
    checkpoint: Path | None,
    cache: Path | None,
    report: LogCallback | None,
) -> Solution:
    """Train `recipe` on `task`, resuming from `checkpoint` or the stage `cache`, and fit its matcher.

    `runner` computes the features. `report` receives the log before training and after each epoch.
    """
    task = attrs.evolve(task, device=choose_device(task.device))
    report = report or (lambda records: None)
    features = compute_features(recipe, task.pair, runner)
    # The joint embeddings alone, which are held twice while they are gathered.
    embedding_bytes = 2 * 4 * len(task.pair) * recipe.width * len(features)
    refuse_beyond_memory(embedding_bytes, f"embedding {len(task.pair):,} entities", MEMORY_ADVICE)
    with use_deterministic_kernels(), retain_freed_memory():
        model = Model(recipe, features, task)
        del features  # the model holds the filled ones
        if task.device.type == "cpu":
            weight_bytes = sum(parameter.nbytes for parameter in model.parameters())
            # Each weight has a gradient and the optimiser's two moments.
            refuse_beyond_memory(embedding_bytes + 3 * weight_bytes, "training", MEMORY_ADVICE)
        trainer = Trainer(recipe, model, task, lambda: _compute_validation_mrr(recipe, model, task), checkpoint, cache)
        log.info("%s links to train on.", f"{len(model.context.seeds):,}")
        records = list(trainer.state.log)
        report(records)
        epoch_count = sum(map(trainer.count_epochs, trainer.stages.values()))
        with progress(epoch_count, len(records)) as advance, closing(trainer.run()) as epochs:
            for record in epochs:
                records.append(record)
                report(records)
                advance(f"stage {record['stage']}, epoch {record['epoch']}, loss {record['loss']:.3f}")
        left, right = (side.cpu().numpy() for side in model.embed())
    readers = [recipe.matcher, *model.parts.values()]
    inputs = sorted({name for reader in readers for name in reader.inputs()})
    return Solution(recipe.matcher.fit(task, (left, right)), inputs, model, trainer.inherited_seconds)


def restore_model(recipe: Recipe, task: Task, path: Path) -> Model:
    """Rebuild the model of `recipe` and `task`, with the final weights of the checkpoint at `path`."""
    model = Model(recipe, compute_features(recipe, task.pair), task)
    trainer = Trainer(recipe, model, task, lambda: 0.0)
    trainer.load_checkpoint(Checkpoint.read(path), path)
    trainer.load_best_weights()
    return model.eval()


def compute_features(recipe: Recipe, pair: GraphPair, runner: FeaturizerRunner | None = None) -> Mapping[str, Features]:
    """Return the masked features of each modality that `recipe` has an encoder for and `pair` has data for."""
    runner = runner or recipe.masking
    features_by_modality = {}
    for name in recipe.encoders:
        features = runner(recipe.featurizers[name], pair, name)
        if features is not None and not (features.values.shape[0] == len(features.present) == len(pair)):
            raise MMEAError(f"featurizers.{name} gave {features.values.shape[0]} rows for {len(pair)} entities")
        if features is not None and features.present.any():
            features_by_modality[name] = features
    if not features_by_modality:
        raise MMEAError(f"the data has none of the recipe's modalities ({', '.join(recipe.encoders)})")
    return features_by_modality


def compute_validation_metrics(task: Task, score: Callable[[Indices, Indices], Scores]) -> Metrics:
    """Rank the validation links of `task` by `score`, among all entities outside the training links."""
    left, right = select_candidates(task.pair.sizes, Split(task.train, no_links(), task.valid), "strict")
    with force_exact_search.set(True):
        return summarize_ranks(rank_links(score(left, right), left, right, task.valid))


def _compute_validation_mrr(recipe: Recipe, model: Model, task: Task) -> float:
    # Any other matcher would have to be fitted anew at every check.
    compare = recipe.matcher.compare if isinstance(recipe.matcher, EmbeddingMatcher) else Similarity.of
    x, y = model.embed()
    return compute_validation_metrics(task, lambda left, right: compare(x[left], y[right]))["mrr"]

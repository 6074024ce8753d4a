"""Measure the time and memory of training a recipe.

python tests/benchmarks/training.py DIRECTORY [--recipe R] [--images 2048]

`--images` gives 78% of the entities random vectors of that width, which cost what real ones do.
"""

import argparse
import statistics
import time
from functools import partial

import attrs
import numpy as np
import torch
from reference import get_peak_gib, time_call
from torch.utils.flop_counter import FlopCounterMode

import mmea
from mmea.core.registry import Registry
from mmea.matching.metrics import compute_test_metrics, select_candidates
from mmea.training.checkpoint import Checkpoint
from mmea.training.device import choose_device, resolve_precision, retain_freed_memory, use_deterministic_kernels
from mmea.training.model import Model
from mmea.training.pipeline import compute_features
from mmea.training.recipe import load_recipe
from mmea.training.trainer import Trainer


def count_baddbmm_flops(input_shape, left_shape, right_shape, **_):
    return 2 * left_shape[0] * left_shape[1] * left_shape[2] * right_shape[2]


def evaluate_model(recipe, model, split, protocol):
    left, right = select_candidates(model.context.pair.sizes, split, protocol)
    x, y = model.embed()
    return compute_test_metrics(recipe.matcher.compare(x[left], y[right]), left, right, split.test)


def add_random_images(graph, width):
    rng = np.random.default_rng(len(graph))
    values, present = rng.random((len(graph), width), np.float32), rng.random(len(graph)) < 0.78
    values[~present] = 0
    return attrs.evolve(graph, images=mmea.Features(values, present))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--recipe", default="umaea")
    parser.add_argument("--images", type=int)
    parser.add_argument("--backend", default="torch")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--run", help="a finished run of the same recipe and data, to time evaluation on its weights")
    args = parser.parse_args()
    registry, device = Registry(), choose_device(args.device)
    settings = {"data.source": args.directory, "backend": args.backend, "precision": args.precision}
    recipe = load_recipe(args.recipe, settings, registry)
    read_seconds, (pair, split) = time_call(lambda: recipe.data.load(registry, 0, "paper"))
    if args.images:
        pair = mmea.GraphPair(*(add_random_images(graph, args.images) for graph in pair.graphs))
    featurize_seconds, features = time_call(lambda: compute_features(recipe, pair))
    print(f"loading: {read_seconds + featurize_seconds:.2f} s")

    with use_deterministic_kernels(), retain_freed_memory():
        task = mmea.Task(pair, split.train, split.valid, device=device)
        model = Model(recipe, features, task)
        features = None
        epochs = Trainer(recipe, model, task, validate=None).run()
        with FlopCounterMode(display=False, custom_mapping={torch.ops.aten.baddbmm_: count_baddbmm_flops}) as counter:
            next(epochs)
        next(epochs)
        start_time = time.process_time()
        seconds = statistics.median(next(epochs)["seconds"] for _ in range(args.epochs))
        print(f"epoch: {seconds:.3f} s, {(time.process_time() - start_time) / args.epochs:.3f} CPU s")
        print(
            f"its matrix products: {counter.get_total_flops() / 1e9:.0f} GFLOP, "
            f"in {resolve_precision(args.precision, device)}"
        )
    print(f"peak memory of training: {get_peak_gib():.2f} GiB")
    if args.run:
        model.load_state_dict(Checkpoint.read(mmea.Run.open(args.run).checkpoint).tensors["model"], strict=False)
        for protocol in ("paper", "strict"):
            seconds = statistics.median(
                time_call(partial(evaluate_model, recipe, model, split, protocol))[0] for _ in range(3)
            )
            print(f"evaluation, {protocol}: {seconds:.2f} s")


if __name__ == "__main__":
    main()

"""Measure the gain from CMMI.

python tests/benchmarks/cmmi.py DIRECTORY OUT [--width N] [--ratios R ...]

DIRECTORY holds id-coded graphs with image vectors. OUT is an output directory of the sweep `missing_images`,
whose finished runs are reused.
"""

import argparse

import numpy as np
import torch

import mmea
from mmea.core.registry import Registry
from mmea.training.checkpoint import Checkpoint
from mmea.training.model import Model
from mmea.training.pipeline import compute_features
from mmea.training.recipe import load_recipe


def format_mean_and_std(values):
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}"


@torch.no_grad()
def compute_imputation_cosines(run):
    """Compute the mean cosine of CMMI's and of a random imputation to the true embedding of each masked image.

    Each set is centered first, so that a direction that all embeddings share does not count.
    """
    registry = Registry()
    recipe = load_recipe(run.folder / "recipe.yaml", {}, registry)
    pair, split = recipe.data.load(registry, recipe.seed, recipe.protocol)
    model = Model(recipe, compute_features(recipe, pair), mmea.Task(pair, split.train, split.valid, recipe.seed))
    model.load_state_dict(Checkpoint.read(run.checkpoint).tensors["model"])
    recipe.data.image_ratio = None
    all_images = recipe.featurizers["image"](recipe.data.load(registry, recipe.seed, recipe.protocol)[0])
    masked_rows = torch.tensor(np.flatnonzero(all_images.present & ~model.present["image"].numpy()))
    encoder = model.encoders["image"]
    true_embeddings = mmea.unit(torch.tensor(all_images.values)[masked_rows]) @ encoder.weight + encoder.bias
    imputed_embeddings = model.build_views(masked_rows)["embedding.image"].tensor, encoder(masked_rows)
    return [
        torch.cosine_similarity(x - x.mean(0), true_embeddings - true_embeddings.mean(0)).mean().item()
        for x in imputed_embeddings
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("out")
    parser.add_argument("--width", type=int, default=300)
    parser.add_argument("--ratios", type=float, nargs="+", default=[0.05, 0.2, 0.4, 0.6])
    args = parser.parse_args()
    print("| Image ratio | Stage 1 alone | All stages | Difference | Cosine, imputed | Cosine, random |")
    for ratio in args.ratios:
        settings = {
            "data": "right images",
            "data.source": args.directory,
            "data.image_ratio": ratio,
            "width": args.width,
        }
        run_directories = mmea.sweep("missing_images", out=args.out, recipe=["wo_cmmi", "umaea"], **settings).runs
        runs = [mmea.Run.open(directory) for directory in run_directories]
        stage_one_hits, all_stage_hits = (
            np.array([run.metrics["test"]["hits@1"] for run in runs[i::2]]) for i in (0, 1)
        )
        columns = (
            stage_one_hits,
            all_stage_hits,
            all_stage_hits - stage_one_hits,
            *zip(*map(compute_imputation_cosines, runs[1::2]), strict=True),
        )
        print("|", " | ".join([str(ratio), *map(format_mean_and_std, columns)]), "|", flush=True)


if __name__ == "__main__":
    main()

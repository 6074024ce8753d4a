"""Measure the accuracy and cost of the evidence matcher on real data.

    MMEA_DATA=DIRECTORY python tests/benchmarks/evidence.py [--seeds N] [CASE ...]

Every run has a process of its own, so its time includes start-up and loading. One fit gives both protocols, since the
matcher pools training and validation links and so learns the same under each.
Times mean something only on an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

ZH_EN, JA_EN = ({"data.source": f"DBP15K/{pair}", "data.seed_ratio": 0.3} for pair in ("zh_en", "ja_en"))
EMOJI_PAIR = {"data.source": "emoji_ids", "data.seed_ratio": 0.2}
FB15K_DB15K = {"data.source": "FB15K_DB15K", "data.seed_ratio": 0.2}
TEXT_RECIPE = {"recipe": "evidence_text"}
BENCHMARK_CASES = {
    "zh_en": ZH_EN,
    "ja_en": JA_EN,
    "zh_en_5%": ZH_EN | {"data.seed_ratio": 0.05},
    "zh_en_1%": ZH_EN | {"data.seed_ratio": 0.01},
    "zh_en_names": ZH_EN | TEXT_RECIPE,
    "ja_en_names": JA_EN | TEXT_RECIPE,
    "en_fr": {"data.source": "OpenEA/OEA_EN_FR_15K_V1", "data.seed_ratio": 0.2},
    "d_w": {"data.source": "OpenEA/OEA_D_W_15K_V2", "data.seed_ratio": 0.2},
    "contea": {"data.source": "ContEA_FR_EN"},
    "fb15k": FB15K_DB15K,
    "fb15k_values": FB15K_DB15K | TEXT_RECIPE,
    **{f"fb15k_{share:.0%}": FB15K_DB15K | {"data.seed_ratio": share} for share in (0.5, 0.8)},
    **{f"emoji_{ratio}": EMOJI_PAIR | {"data.image_ratio": ratio} for ratio in (0, 0.05, 0.2, 0.4, 0.6, 1)},
    "emoji_wrong_pictures": EMOJI_PAIR | {"corruption": "images"},
    "zh_en_wrong_links": ZH_EN | {"corruption": "links"},
    "zh_en_hub": ZH_EN | {"corruption": "hub"},
    "zh_en_wo_attributes": ZH_EN | {"matcher.sources.attributes": None, "matcher.sources.translator.attributes": False},
    **{
        f"zh_en_wo_{source}": ZH_EN | {f"matcher.sources.{source}": None}
        for source in ("neighbours", "walks", "relations", "translator")
    },
}
THOROUGH_OPTIONS = {"matcher.sources.analogies": "analogies", "matcher.sources.translator.tokens": 3000}
BENCHMARK_CASES |= {
    f"{name}_thorough": BENCHMARK_CASES[name] | THOROUGH_OPTIONS
    for name in ("zh_en", "ja_en", "en_fr", "contea", "fb15k", "fb15k_values")
}


def corrupt_input(corruption, pair, known_links, rng):
    """Return `pair` and `known_links` with the `corruption` "images", "hub" or "links"."""
    import attrs

    import mmea

    if corruption == "images":  # shuffled on both sides, among the entities that have one
        graphs = []
        for graph in pair.graphs:
            values, is_present = graph.images.values.copy(), graph.images.present
            values[is_present] = rng.permutation(values[is_present])
            graphs.append(attrs.evolve(graph, images=mmea.Features(values, is_present)))
        return mmea.GraphPair(*graphs), known_links
    if corruption == "hub":  # one known entity is joined to half of its graph
        graphs = []
        for graph, hub in zip(pair.graphs, known_links[0], strict=True):
            spokes = rng.permutation(len(graph))[: len(graph) // 2]
            graphs.append(
                attrs.evolve(graph, triples=np.r_[graph.triples, np.c_[spokes, 0 * spokes, 0 * spokes + hub]])
            )
        return mmea.GraphPair(*graphs), known_links
    known_links = rng.permutation(known_links)  # a tenth of the known links are wrong
    known_links[::10, 1] = np.roll(known_links[::10, 1], 1)
    return pair, known_links


def run_case(name, seed):
    from reference import get_peak_gib, time_reference_product

    import mmea
    from mmea.matching.metrics import compute_test_metrics, select_candidates

    settings, registry = BENCHMARK_CASES[name] | {"seed": seed}, mmea.Registry()
    settings["data.source"] = str(Path(os.environ["MMEA_DATA"], settings["data.source"]))
    corruption, recipe = settings.pop("corruption", None), settings.pop("recipe", "evidence")
    method = mmea.load_recipe(recipe, settings, registry)
    pair, split = method.data.load(registry, seed, "strict")
    pair, known_links = (
        corrupt_input(corruption, pair, split.known, np.random.default_rng(seed)) if corruption else (pair, split.known)
    )
    task = mmea.Task(pair, known_links, mmea.no_links(), seed)
    state = method.matcher.fit(task, None)
    results = {}
    for protocol in ("strict", "paper"):
        left, right = select_candidates(pair.sizes, split, protocol)
        scores = method.matcher.score(state, left, right, task.device)
        results[protocol] = compute_test_metrics(scores, left, right, split.test)["test"]["hits@1"]
    results |= {"end_time": time.time(), "cpu": time.process_time(), "gib": get_peak_gib()}
    return results | {"product": time_reference_product(3)}


def measure_case(name, seeds):
    runs = []
    for seed in seeds:
        start_time = time.time()
        command = [sys.executable, __file__, name, "--first", str(seed), "--worker"]
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        runs.append(
            result
            | {
                "seconds": result["end_time"] - start_time,
                "products": (result["end_time"] - start_time) / result["product"],
            }
        )
    mean = {key: np.mean([run[key] for run in runs]) for key in runs[0]}
    hits_by_seed = ", ".join(f"{run['strict']:.4f}" for run in runs)
    return (
        f"{name}: Hits@1 strict {mean['strict']:.4f} ({hits_by_seed}), paper {mean['paper']:.4f}; "
        f"{mean['seconds']:.1f} s, "
        f"{mean['cpu']:.1f} s of CPU, {mean['products']:.0f} reference products, {mean['gib']:.2f} GiB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(BENCHMARK_CASES).replace("%", "%%"))
    parser.add_argument("--seeds", type=int, default=3, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for case in options.cases or BENCHMARK_CASES:
        seeds = range(options.first, options.first + options.seeds)
        print(json.dumps(run_case(case, options.first)) if options.worker else measure_case(case, seeds), flush=True)

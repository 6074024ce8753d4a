"""Building blocks that methods share."""

from mmea import Components, hookimpl


def _build_class_paths(module: str, **classes: str) -> Components:
    return {name: f"{__name__}.{module}:{cls}" for name, cls in classes.items()}


@hookimpl
def mmea_featurizers() -> Components:
    """Register the featurizers."""
    return _build_class_paths(
        "featurizers",
        adjacency="Adjacency",
        relation_bag="RelationBag",
        attribute_bag="AttributeBag",
        images="Images",
        name_ngrams="NameNgrams",
    )


@hookimpl
def mmea_encoders() -> Components:
    """Register the encoders."""
    return _build_class_paths("encoders", gat="GAT", gcn="GCN", linear="Linear", free="Free")


@hookimpl
def mmea_imputers() -> Components:
    """Register the imputers."""
    return _build_class_paths(
        "imputers", random_normal="RandomNormal", zero="Zero", mean="Mean", neighbours="Neighbours", mask="Mask"
    )


@hookimpl
def mmea_fusions() -> Components:
    """Register the fusions."""
    return _build_class_paths("fusions", concatenation="Concatenation")


@hookimpl
def mmea_losses() -> Components:
    """Register the losses."""
    return _build_class_paths("losses", info_nce="InfoNCE")


@hookimpl
def mmea_weightings() -> Components:
    """Register the weightings."""
    return _build_class_paths("weightings", sum="Sum", uncertainty="Uncertainty", automatic="Automatic")


@hookimpl
def mmea_schedules() -> Components:
    """Register the schedules."""
    return _build_class_paths("schedules", staged="Staged", iterative="Iterative")


@hookimpl
def mmea_samplers() -> Components:
    """Register the samplers."""
    return {"links": "mmea:Sampler", **_build_class_paths("samplers", entities="Entities", triples="Triples")}


@hookimpl
def mmea_optimisers() -> Components:
    """Register the optimisers."""
    return {"adamw": "mmea:AdamW", **_build_class_paths("optimisers", rmsprop="RMSprop", sgd="SGD")}


@hookimpl
def mmea_curves() -> Components:
    """Register the curves."""
    return {"cosine": "mmea:Curve", **_build_class_paths("optimisers", constant="Constant", linear="Linear")}


@hookimpl
def mmea_matchers() -> Components:
    """Register the matchers."""
    return _build_class_paths("matchers", cosine="Cosine", csls="CSLS", sinkhorn="Sinkhorn", mutual_best="MutualBest")


@hookimpl
def mmea_backends() -> Components:
    """Register the backends."""
    return {"torch": "mmea:TorchBackend"}

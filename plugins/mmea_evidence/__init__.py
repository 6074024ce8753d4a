"""The evidence matcher, and its comparators, which recipes name as sources."""

from mmea import Components, hookimpl


@hookimpl
def mmea_matchers() -> Components:
    """Register the evidence matcher."""
    return {"evidence": f"{__name__}.matcher:Evidence"}


@hookimpl
def mmea_sources() -> Components:
    """Register the source of each comparator."""
    classes = {
        "squares": "neighbors:Squares",
        "walks": "walks:Walks",
        "relations": "bags:Relations",
        "attributes": "bags:Attributes",
        "analogies": "analogies:Analogies",
        "classes": "classes:Classes",
        "translator": "translator:Translator",
        "names": "names:Names",
        "words": "bags:Words",
        "values": "values:Values",
        "text": "text:Text",
        "vectors": "vectors:Vectors",
        "embeddings": "vectors:Embeddings",
    }
    return {name: f"{__name__}.comparison.comparators.{target}" for name, target in classes.items()}

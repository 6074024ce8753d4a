"""Features from pretrained models, which need the `models` extra."""

import mmea


@mmea.hookimpl
def mmea_featurizers() -> mmea.Components:
    """Register the image and text featurizers."""
    return {"pictures": "mmea_features.images:ImageModel", "text_model": "mmea_features.text:TextModel"}

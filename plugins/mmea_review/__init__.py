"""The HTML page on which a user reviews links or clusters."""

import mmea


@mmea.hookimpl
def mmea_writers() -> mmea.Components:
    """Register the `review` writer."""
    return {"review": "mmea_review.page:Review"}

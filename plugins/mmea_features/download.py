"""Download pretrained models from the Hugging Face Hub, with retries."""

import logging
import time
from http import HTTPStatus

lazy import httpx2
lazy import huggingface_hub
lazy from huggingface_hub.errors import OfflineModeIsEnabled

from mmea import MMEAError

log = logging.getLogger("mmea")

RETRY_DELAY_SECONDS = (1.0, 4.0)
"""The delay before each retry of a failed download."""
MODEL_FILE_PATTERNS = ["*.json", "*.txt", "*.model", "model*.safetensors"]
"""The configuration, tokenizer and weight files of a model."""


def download_model(model_name: str) -> None:
    """Download `model_name` into the Hugging Face cache, or raise an MMEAError that states the cause.

    `transformers` is not used for this, because it reports a failed download as a missing file.
    """
    for delay in (*RETRY_DELAY_SECONDS, None):
        try:
            huggingface_hub.snapshot_download(
                model_name, allow_patterns=MODEL_FILE_PATTERNS, ignore_patterns="*/*", max_workers=1
            )
        except Exception as error:  # the client's errors have no common base class
            cause, is_transient = _diagnose_failure(error)
            if delay is None or not is_transient:
                raise MMEAError(
                    f"the model '{model_name}' cannot be downloaded: {cause}. Repeat the command, set HF_ENDPOINT to "
                    "a mirror, or set the featurizer's option `model` to a local directory."
                ) from error
            log.info("Downloading the model %s failed: %s. Retrying.", model_name, cause)
            time.sleep(delay)
        else:
            return


def _diagnose_failure(error: BaseException) -> tuple[str, bool]:
    """Return a description of the root cause of `error`, and whether a retry can succeed."""
    if isinstance(error, httpx2.HTTPError) and (response := getattr(error, "response", None)) is not None:
        is_transient = response.is_server_error or response.status_code == HTTPStatus.TOO_MANY_REQUESTS
        return f"the server answers {response.status_code} {response.reason_phrase}", is_transient
    if isinstance(error, OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set", False
    summary = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    if isinstance(error, httpx2.HTTPError):
        return f"the connection failed ({summary})", True
    if error.__cause__:
        return _diagnose_failure(error.__cause__)
    # The client raises OSError without errno for an incomplete transfer. One with errno is local, such as a full disk.
    return summary, isinstance(error, OSError) and error.errno is None

"""Model downloads, with `snapshot_download` replaced by a mock."""

import errno
from unittest.mock import Mock

import pytest

from mmea import MMEAError
from mmea_features import download

huggingface_hub = pytest.importorskip("huggingface_hub", reason="the `models` extra is not installed")
hub_errors = pytest.importorskip("huggingface_hub.errors")
httpx2 = pytest.importorskip("httpx2")


def create_status_error(status_code):
    response = httpx2.Response(status_code, request=httpx2.Request("GET", "https://example.org/model"))
    return hub_errors.HfHubHTTPError("Request failed", response=response)


def wrap_in_cache_error(cause):
    error = hub_errors.LocalEntryNotFoundError("Cannot find the snapshot")
    error.__cause__ = cause
    return error


@pytest.fixture
def snapshot_download(monkeypatch):
    monkeypatch.setattr(download, "RETRY_DELAY_SECONDS", (0, 0))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", mock := Mock())
    return mock


def test_transient_failures_are_retried(snapshot_download):
    snapshot_download.side_effect = [httpx2.ReadTimeout("timed out"), create_status_error(503), "directory"]
    download.download_model("lab/tiny")
    assert snapshot_download.call_count == 3


@pytest.mark.parametrize(
    ("error", "expected_cause", "expected_attempts"),
    [
        (wrap_in_cache_error(httpx2.ConnectError("Name or service not known")), "Name or service not known", 3),
        (wrap_in_cache_error(create_status_error(429)), "429 Too Many Requests", 3),
        (wrap_in_cache_error(hub_errors.OfflineModeIsEnabled()), "HF_HUB_OFFLINE is set", 1),
        (create_status_error(404), "404 Not Found", 1),
        (OSError(errno.ENOSPC, "No space left on device"), "No space left on device", 1),
    ],
)
def test_error_states_root_cause(snapshot_download, error, expected_cause, expected_attempts):
    snapshot_download.side_effect = error
    with pytest.raises(MMEAError, match=f"'lab/tiny' cannot be downloaded: .*{expected_cause}"):
        download.download_model("lab/tiny")
    assert snapshot_download.call_count == expected_attempts

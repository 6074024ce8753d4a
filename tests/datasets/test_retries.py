import hashlib
from contextlib import nullcontext
from types import SimpleNamespace

import pooch
import pytest
import requests

from mmea import Download, MMEAError
from mmea.datasets import download as download_module


@pytest.mark.parametrize(("status", "expected_attempts"), [(503, 3), (404, 1)])
def test_only_transient_http_errors_are_retried(tmp_path, monkeypatch, status, expected_attempts):
    attempts = []

    def send_response(url, file, _):
        attempts.append(file.write(b"data"))
        if len(attempts) < 3:
            raise requests.HTTPError(response=SimpleNamespace(status_code=status, reason="No"))

    monkeypatch.setattr(pooch, "HTTPDownloader", lambda **_: send_response)
    monkeypatch.setattr(download_module, "RETRY_DELAY_SECONDS", (0, 0))
    download = Download("https://example.org/a", "sha256:" + hashlib.sha256(b"data").hexdigest(), 100)
    with nullcontext() if expected_attempts > 1 else pytest.raises(MMEAError, match="404"):
        download_module._download_file(download, tmp_path / "a")
    assert len(attempts) == expected_attempts

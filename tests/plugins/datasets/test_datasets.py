"""Fetching, against a server on loopback that mocks every host."""

import hashlib
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest

import mmea
from mmea import MMEAError
from mmea.core.registry import Registry
from mmea.datasets import download as download_module
from mmea.datasets.loader import Data
from mmea_datasets.blobs import BLOB_IDS

DATASET_FILES = {
    "triples_1": "".join(f"{i}\t0\t{(i + 1) % 20}\n" for i in range(20)).encode(),
    "triples_2": "".join(f"{20 + i}\t1\t{20 + (i + 1) % 20}\n" for i in range(20)).encode(),
    "ill_ent_ids": "".join(f"{i}\t{20 + i}\n" for i in range(20)).encode(),
}
PLUGIN_SOURCE = """
import mmea

@mmea.hookimpl
def mmea_datasets():
    digests = {digests}.items()
    files = {{f"Lab/RINGS/{{n}}": mmea.Download(f"{address}/v1/{{n}}", "sha256:" + d, 1000) for n, d in digests}}
    about = dict(description="Two rings", credit="A lab", licence="CC0", images="pkls/RINGS_id_img_feature_dict.pkl")
    return {{{name!r}: mmea.Published(folder="Lab/RINGS", files=files, seed_ratio=0.25, **about)}}
"""


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MMEA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "data"


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Serve `files` by path. A callable value is called with the request handler instead."""
    state = SimpleNamespace(
        files={f"/v1/{name}": content for name, content in DATASET_FILES.items()}, requested_paths=[]
    )

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requested_paths.append(self.path)
            content = state.files.get(self.path)
            if content is None:
                self.send_error(404)
            elif callable(content):
                content(self)
            else:
                self.send_content(content, len(content))

        def send_content(self, content, length):
            self.send_response(200)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        state.address = f"http://127.0.0.1:{httpd.server_port}"
        monkeypatch.setenv("MMEA_MIRROR", state.address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield state
        httpd.shutdown()


@pytest.fixture
def install_plugin(tmp_path, monkeypatch, server):
    def install_plugin(name):
        digests = {file: hashlib.sha256(content).hexdigest() for file, content in DATASET_FILES.items()}
        (tmp_path / "rings.py").write_text(PLUGIN_SOURCE.format(address=server.address, digests=digests, name=name))
        (tmp_path / "rings-1.dist-info").mkdir()
        (tmp_path / "rings-1.dist-info/METADATA").write_text("Name: rings\nVersion: 1\n")
        (tmp_path / "rings-1.dist-info/entry_points.txt").write_text("[mmea]\nrings = rings\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    yield install_plugin
    sys.modules.pop("rings", None)


@pytest.fixture
def rings_plugin(install_plugin):
    install_plugin("lab/rings")


def read_cached_files(data_directory):
    return {
        path.name: path.read_bytes() for path in data_directory.rglob("*") if path.is_file() and path.name != ".lock"
    }


def load_dataset(source="lab/rings", **options):
    data = Data(source=source, **options)
    dataset = data.read(Registry())
    pair, split = data.prepare(dataset, 0, "paper")
    return pair, data.summarize(dataset, split)


def test_dataset_is_downloaded_once_and_uses_published_seed_ratio(
    rings_plugin, server, data_directory, caplog, monkeypatch
):
    monkeypatch.delenv("MMEA_MIRROR")
    caplog.set_level("INFO")
    pair, summary = load_dataset()
    assert (pair.sizes, summary["name"], summary["seed_ratio"]) == ((20, 20), "RINGS", 0.25)
    assert "Fetching lab/rings" in caplog.text and "Licence: CC0" in caplog.text
    assert str(data_directory / "pkls/RINGS_id_img_feature_dict.pkl") in caplog.text
    assert load_dataset(seed_ratio=0.5)[1]["seed_ratio"] == 0.5
    assert read_cached_files(data_directory) == DATASET_FILES and len(server.requested_paths) == len(DATASET_FILES)


def test_local_path_takes_precedence_over_dataset_name(rings_plugin, server, tmp_path):
    (tmp_path / "lab/rings").mkdir(parents=True)
    for name, content in DATASET_FILES.items():
        (tmp_path / "lab/rings" / name).write_bytes(content)
    assert load_dataset()[1]["name"] == "rings" and not server.requested_paths


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (None, "the server answers 404"),
        (b"<html>Log in to use this network</html>", "does not have the checksum sha256:"),
        (lambda request: request.send_content(b"0\t20\n", 100), "the response was truncated"),
        (lambda request: None, "connection failed"),
        (b"0" * 5000, "exceeds the limit of 1,000 bytes"),
    ],
    ids=["absent", "other", "cut", "dropped", "endless"],
)
def test_failed_download_leaves_no_files(rings_plugin, server, data_directory, run_cli, response, message):
    server.files["/v1/ill_ent_ids"] = response
    status, _, error = run_cli("data fetch lab/rings")
    assert status == 1 and message in error and f"{server.address}/v1/ill_ent_ids" in error
    assert read_cached_files(data_directory) == {} and not (data_directory / "Lab").exists()


def test_unresponsive_server_times_out(rings_plugin, server, monkeypatch):
    finished = threading.Event()
    server.files["/v1/triples_1"] = lambda request: finished.wait(30)
    monkeypatch.setattr(download_module, "TIMEOUT_SECONDS", 0.05)
    with pytest.raises(MMEAError, match="timed out"):
        mmea.data("fetch", "lab")
    finished.set()


def test_modified_file_is_reported_and_replaced_only_by_fetch(rings_plugin, server, data_directory, caplog):
    mmea.data("fetch", "lab/rings")
    (data_directory / "Lab/RINGS/triples_2").write_bytes(b"20\t1\t21\n")
    (data_directory / "Lab/RINGS/triples_1").unlink()
    assert len(load_dataset()[0].right.triples) == 1 and "triples_2: is not the published file" in caplog.text
    mmea.data("fetch", "lab/rings")
    assert read_cached_files(data_directory) == DATASET_FILES and server.requested_paths[3:] == [
        "/v1/triples_1",
        "/v1/triples_2",
    ]


def test_concurrent_fetch_waits_for_lock_and_recovers_from_killed_process(rings_plugin, server, data_directory):
    started, finished = threading.Event(), threading.Event()
    server.files["/v1/ill_ent_ids"] = lambda request: (
        request.send_content(b"0\t", 100),
        started.set(),
        finished.wait(60),
    )
    with subprocess.Popen([sys.executable, "-m", "mmea", "data", "fetch", "lab/rings"]) as first:
        assert started.wait(60)
        server.files["/v1/ill_ent_ids"] = DATASET_FILES["ill_ent_ids"]
        with ThreadPoolExecutor() as pool:
            others = [pool.submit(mmea.data, "fetch", "lab/rings") for _ in range(2)]
            with pytest.raises(TimeoutError):
                others[0].result(0.3)
            assert not (data_directory / "Lab").exists()
            first.kill()
            assert all(other.result(60) for other in others)
    finished.set()
    assert read_cached_files(data_directory) == DATASET_FILES and len(server.requested_paths) == 2 * len(DATASET_FILES)


def test_mirror_replaces_host(rings_plugin, server, run_cli):
    mirror = server.address.replace("//", "//me:secret@")
    error = run_cli(f"data fetch dbp15k/fr_en --mirror {mirror}/github/")[2]
    assert server.requested_paths == [
        "/github/lzxlin/MCLEA/6946d433a8bab2a1a7d8c88af046d74efa72f7b0/data/DBP15K/fr_en/ent_ids_1"
    ]
    assert "404" in error and "secret" not in error


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data fetch", "name a data set"),
        ("data fetch dbp15k/zh-en", "Did you mean 'dbp15k/zh_en'?"),
        ("data fetch dbp15k openea", "does not accept right 'openea'"),
        ("data fetch all --mirror nowhere", "not a URL"),
        ("data list --entities 5", "does not accept entities"),
        ("data inspect DBP15K/zh_en", "does not exist. Did you mean the data set 'dbp15k/zh_en'?"),
    ],
)
def test_invalid_arguments_download_nothing(run_cli, server, line, message):
    status, _, error = run_cli(line)
    assert status == 1 and message in error and not server.requested_paths


def test_unwritable_cache_is_reported(rings_plugin, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(MMEAError, match=r"cannot be written: .* Set MMEA_CACHE"):
        load_dataset()


def test_duplicate_dataset_name_is_rejected(install_plugin, caplog):
    install_plugin("dbp15k/zh_en")
    assert Registry().datasets["dbp15k/zh_en"].folder == "DBP15K/zh_en"
    assert "another plugin has already registered the data set 'dbp15k/zh_en'" in caplog.text


def test_listing_shows_cache_status_without_heavy_imports(rings_plugin):
    mmea.data("fetch", "lab/rings")
    code = "import sys, mmea.cli; mmea.cli.main(['data']); print({'torch', 'polars', 'pooch'} & set(sys.modules))"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "Lab/RINGS (present)" in output and "DBP15K/ja_en (absent)" in output and output.endswith("set()\n")


@pytest.mark.parametrize("name", sorted(name for name, item in mmea.data().items() if item.files))
def test_images_and_masks_are_read_from_listed_paths(name, data_directory):
    published = mmea.data()[name]
    published.path.mkdir(parents=True)
    for file, content in DATASET_FILES.items():
        (published.path / file).write_bytes(content)
    image_path = data_directory / published.images
    image_path.parent.mkdir(parents=True)
    for path, count in ((image_path, 20), (image_path.with_stem(f"{image_path.stem}_0.4"), 7)):
        path.write_bytes(pickle.dumps({key: np.ones(2) for key in range(count)}))
    assert [load_dataset(str(published.path), image_ratio=ratio)[0].left.pictured.sum() for ratio in (None, 0.4)] == [
        20,
        7,
    ]


def test_every_blob_has_one_url():
    downloads = [download for published in mmea.data().values() for download in published.files.values()]
    assert sorted(download.checksum[4:] for download in downloads) == sorted(
        blob_id for blob_ids in BLOB_IDS.values() for blob_id in blob_ids.values()
    )


def test_real_files_pass_verification_and_match_table_5(real_data_directory, server, data_directory):
    for name in ("openea/en_fr", "dbp15k/zh_en"):
        for file, download in mmea.data()[name].files.items():
            server.files[urlsplit(download.url).path] = (real_data_directory / file).read_bytes()
    left, right = mmea.data("inspect", "openea/en_fr").graphs
    assert [list(graph.counts.values())[:4] for graph in (left, right)] == [
        [15000, 267, 308, 47334],
        [15000, 210, 404, 40864],
    ]
    # These attribute files are rebuilt, and so differ in bytes from the published ones.
    with pytest.raises(MMEAError, match="training_attrs_1: does not have the checksum"):
        mmea.data("fetch", "dbp15k/zh_en")
    statistics = mmea.data("inspect", real_data_directory / "DBP15K/zh_en")
    assert [list(graph.counts.values())[:5] for graph in statistics.graphs] == [
        [19388, 1701, 8111, 70414, 248035],
        [19572, 1323, 7173, 95142, 343218],
    ]

"""Time writing, opening and using the review page, with generated links and then clusters.

python tests/benchmarks/review.py OUTPUT_DIRECTORY [LINK_COUNT]
"""

import shutil
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from playwright.sync_api import sync_playwright

from mmea import Findings, Graph, GraphPair, with_names
from mmea_review.page import Review

COLUMN_NAMES = ("name", "street", "town", "born", "job", "phone")
CANDIDATE_COUNT = 6
IDLE_WAITER = """new Promise(resolve => {
  const check = () => document.body.ariaBusy === "false" ? resolve(performance.now()) : setTimeout(check);
  check();
})"""
rng = np.random.default_rng(0)
RANDOM_WORDS = pl.Series(["".join(letters) for letters in rng.choice(list("abcdefghilmnoprstu"), (20_000, 7))])


def generate_phrases(count, word_count):
    return pl.select(
        pl.concat_str([RANDOM_WORDS.gather(rng.integers(20_000, size=count)) for _ in range(word_count)], separator=" ")
    ).to_series()


def generate_graph(side, count):
    ids = pl.Series([f"r{number:010x}" for number in rng.choice(2**40, count, replace=False)])
    facts = pl.concat(
        pl.DataFrame({"entity": ids, "attribute": key, "value": generate_phrases(count, 2)}) for key in COLUMN_NAMES
    )
    return with_names(Graph.from_tables(side, pl.DataFrame(schema=dict.fromkeys("hrt", pl.String)), facts))


def generate_reasons(rows):
    return [
        [(text, 1.5) for text in texts]
        for texts in zip(*(generate_phrases(len(rows), 4) for _ in range(4)), strict=True)
    ]


def generate_findings(count, clustered):
    """Return findings in which each of `count` records has a link and five runners-up, among `count` other records."""
    left, linked = np.tile(np.arange(count), CANDIDATE_COUNT), np.arange(count * CANDIDATE_COUNT) < count
    right = np.where(linked, left, rng.integers(count, size=len(left))) + count * clustered
    confidence = np.where(linked, 1 - rng.beta(0.3, 3, len(left)) / 2, rng.beta(0.1, 3, len(left)) / 2)
    table = pl.DataFrame({"left": left, "right": right, "confidence": confidence, "linked": linked, "known": False})
    table = table.unique(["left", "right"], keep="first").with_columns(
        lesson=pl.col("confidence") * (1 - pl.col("confidence"))
    )
    if not clustered:
        return Findings(
            pl.DataFrame(),
            GraphPair(generate_graph(0, count), generate_graph(1, count)),
            generate_reasons,
            lambda: table,
        )
    records, clusters = generate_graph(0, 2 * count), np.arange(2 * count) % count
    links = pl.DataFrame(
        {"source": "x", "id": records.entities, "cluster": clusters, "confidence": confidence[clusters]}
    )
    return Findings(links, GraphPair(records, records), generate_reasons, lambda: table, clusters=clusters)


def measure_script_milliseconds(page, script):
    """Return the time from the start of `script` until `page` has rendered its result."""
    return page.evaluate(
        f"async () => {{ const start = performance.now(); {script}; return await {IDLE_WAITER} - start }}"
    )


def measure_load_time(page, path):
    """Return the time, and the CPU time of all threads, from navigating to `path` until the first render."""
    session, times = page.context.new_cdp_session(page), []
    session.send("Performance.enable")

    def get_cpu_seconds():
        return next(
            metric["value"]
            for metric in session.send("Performance.getMetrics")["metrics"]
            if metric["name"] == "ProcessTime"
        )

    (blank := path.with_name("blank.html")).write_text("")  # Also a file, so that the renderer process is reused.
    for _ in range(5):
        page.goto(blank.as_uri())
        before = get_cpu_seconds()
        page.goto(path.as_uri())
        times.append((page.evaluate(IDLE_WAITER) / 1000, get_cpu_seconds() - before))
    return "{:.2f} s, {:.2f} s of CPU (median of 5)".format(*np.median(times, axis=0))


def benchmark_page(browser, path, findings):
    start = time.perf_counter()
    Review().show(findings, path)
    print(f"{path.stem}: written in {time.perf_counter() - start:.1f} s, {path.stat().st_size / 1e6:.0f} MB")
    page = browser.new_page()
    print(f"  opens in {measure_load_time(page, path)}")
    decisions = [measure_script_milliseconds(page, "document.getElementById('accept').click()") for _ in range(200)]
    print(f"  a decision takes {np.median(decisions):.0f} ms (median of 200)")
    print(f"  opens again in {measure_load_time(page, path)}")
    for tab in page.locator("#tabs button").evaluate_all("tabs => tabs.map(tab => tab.id)"):
        print(f"  {tab}: {measure_script_milliseconds(page, f'document.getElementById({tab!r}).click()'):.0f} ms")
    for label in ("first search", "next search"):
        script = "const field = document.getElementById('search'); field.value += 'a'; field.oninput({ target: field })"
        print(f"  {label}: {measure_script_milliseconds(page, script):.0f} ms", flush=True)
    page.close()


if __name__ == "__main__":
    output_directory, link_count = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 100_000
    output_directory.mkdir(parents=True, exist_ok=True)
    with sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("chromium-browser"))
        for name in ("links", "clusters"):
            benchmark_page(
                chromium, output_directory.resolve() / f"{name}.html", generate_findings(link_count, name == "clusters")
            )

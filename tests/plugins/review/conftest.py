"""Review pages in Chromium and Firefox, and small runs with fixed confidences."""

import shutil
import time
from itertools import count

import numpy as np
import polars as pl
import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from mmea import Findings, Graph, GraphPair, with_names
from mmea_review.page import Review

LEFT_RECORDS = {
    "a": {"name": "Ann Smith", "born": "1970-03-01", "town": "Leeds"},
    "b": {"name": "Bob Jones"},
    "c": {"name": "Cy Young"},
    "d": {"name": "Dan Brown"},
    "e": {"name": "Éva Nagy"},
    "f": {"name": "Fay Wray"},
}
RIGHT_RECORDS = {
    "1": {"name": "Ann Smyth", "born": "1970-03-01", "place": "Leeds North", "job": "baker"},
    "2": {"name": "Bob Jones"},
    "3": {"name": "Cyrus Young"},
    "4": {"name": "Daniel Brown"},
    "5": {"name": "Annie Smith"},
    "6": {"name": "Eve Large"},
}
LINK_CONFIDENCES = {"d4": 1.0, "b2": 0.9, "a5": 0.25, "a1": 0.6, "c3": 0.45, "b5": 0.05}
"""The questions are ranked c3, a1, a5, b2, b5, d4."""
CLUSTER_LABELS = {"x/p": 0, "x/q": 0, "y/r": 0, "y/s": 1, "x/t": 1, "y/u": 2}
CLUSTER_CONFIDENCES = {"pq": 0.9, "qr": 0.55, "pr": 0.7, "st": 0.95, "rs": 0.4, "tu": 0.15}

TIMEOUT_SECONDS = 30
KEY_CODES = {
    "ArrowLeft": Keys.ARROW_LEFT,
    "ArrowRight": Keys.ARROW_RIGHT,
    "Home": Keys.HOME,
    "End": Keys.END,
    "Enter": Keys.ENTER,
}
TEST_HOOKS = """window.importModule = name => import(name);
window.errors = [];
addEventListener("error", event => errors.push(`${event.message} ${event.error?.stack}`));
addEventListener("unhandledrejection", event => errors.push(String(event.reason)));
addEventListener("securitypolicyviolation", event => errors.push(event.blockedURI));"""
IDLE_WAITER = """return new Promise(resolve => {
  const isIdle = () => document.body.ariaBusy === "false" || window.errors?.length;
  const check = () => (isIdle() ? resolve(window.errors) : setTimeout(check));
  check();
})"""


class PageDriver:
    """A browser tab with a review page. Each action waits until the page has rendered, and fails on a script error."""

    def __init__(self, driver, download_directory):
        self._driver = driver
        self._handle = driver.current_window_handle
        self._download_directory = download_directory

    def activate(self):
        if self._driver.active_handle != self._handle:
            self._driver.switch_to.window(self._handle)
            self._driver.active_handle = self._handle
        return self._driver

    def run_script(self, script, *arguments):
        return self.activate().execute_script(script, *arguments)

    def evaluate(self, expression):
        return self.run_script(f"return {expression}")

    def wait_until_idle(self):
        assert not self.run_script(IDLE_WAITER)
        return self

    def create_actions(self):
        return ActionChains(self.activate(), duration=0)

    def press(self, *keys):
        self.create_actions().send_keys(*(KEY_CODES.get(key, key) for key in keys)).perform()
        return self.wait_until_idle()

    def find_element(self, selector, text=""):
        """Return the first element that matches `selector` and contains `text`, scrolled clear of the toolbar."""
        script = """const [selector, text] = arguments;
        const element = [...document.querySelectorAll(selector)].find(match => match.textContent.includes(text));
        const { top, bottom } = element.getBoundingClientRect();
        const isObscured = !element.closest("#toolbar") && (top < 100 || bottom > innerHeight);
        if (isObscured) element.scrollIntoView({ block: "center" });
        return element;"""
        return self.run_script(script, selector, text)

    def click(self, selector, text=""):
        self.find_element(selector, text).click()
        return self.wait_until_idle()

    def type_text(self, selector, text):
        self.run_script("arguments[0].focus(); arguments[0].select()", self.find_element(selector))
        return self.press(text)

    def reload(self):
        self.activate().refresh()
        return self.wait_until_idle()

    def get_texts(self, selector):
        return self.run_script("return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)

    def get_text(self, selector):
        return self.get_texts(selector)[0]

    def is_visible(self, selector):
        return any(element.is_displayed() for element in self.activate().find_elements(By.CSS_SELECTOR, selector))

    @property
    def pair(self):
        """The compared identifiers, concatenated and without their sources."""
        return "".join(text.rpartition("/")[2] for text in self.get_texts("#comparison .id"))

    def download_text(self):
        """Click Download, and return the text of the file that the browser saves."""
        path = self._download_directory / "decisions.tsv"
        self.click("#download")
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while list(self._download_directory.iterdir()) != [path] or not path.stat().st_size:
            assert time.monotonic() < deadline, "the browser saved no decisions.tsv"
            time.sleep(0.01)
        text = path.read_text()
        path.unlink()
        return text

    def download_decisions(self):
        """Return the downloaded decisions by pair, written as `pair` is. Records of one graph are sorted."""
        rows = [line.split("\t")[:3] for line in self.download_text().splitlines()[1:]]
        decisions = {"".join(sorted((a[2], b[2])) if "/" in a else (a, b)): decision for a, b, decision in rows}
        assert len(decisions) == len(rows)
        return decisions


def find_program(*names):
    for name in names:
        if path := shutil.which(name):
            return path
    return pytest.skip(f"{names[0]} is not installed")


def start_chromium(download_directory):
    options = webdriver.ChromeOptions()
    options.binary_location = find_program("chromium", "chromium-browser")
    for argument in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--disable-smooth-scrolling"):
        options.add_argument(argument)
    preferences = {
        "download.default_directory": str(download_directory),
        "profile.default_content_setting_values.automatic_downloads": 1,
    }
    options.add_experimental_option("prefs", preferences)
    return webdriver.Chrome(options, webdriver.ChromeService(find_program("chromedriver")))


def start_firefox(download_directory):
    options = webdriver.FirefoxOptions()
    options.binary_location = find_program("firefox-esr", "firefox")
    options.add_argument("-headless")
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(download_directory))
    options.set_preference("browser.download.alwaysOpenPanel", False)
    options.set_preference("general.smoothScroll", False)
    return webdriver.Firefox(options, webdriver.FirefoxService(find_program("geckodriver")))


@pytest.fixture(scope="package", params=[start_chromium, start_firefox], ids=["chromium", "firefox"])
def browser_session(request, tmp_path_factory):
    """A browser and its download directory. Selenium drives it, since Playwright needs its own build of Firefox."""
    download_directory = tmp_path_factory.mktemp("downloads")
    with request.param(download_directory) as driver:
        driver.active_handle = driver.current_window_handle
        yield driver, download_directory


@pytest.fixture
def open_page(browser_session, tmp_path):
    """Writes the page for findings or a table of links, or takes a written one, and opens it.

    All pages of a test have one path unless `name` is given, since Firefox keeps each file's storage apart.
    """
    driver, download_directory = browser_session
    first_handle = driver.current_window_handle
    version_numbers = count()
    pages = {}

    def open_page(source, *, name="review", new_tab=False, script="", **options):
        path = tmp_path / f"{name}.html"
        if isinstance(source, Findings):
            Review(**options).show(source, path)
        elif isinstance(source, pl.DataFrame):
            Review(**options).write(source, path)
        else:
            shutil.copyfile(source, path)
        path.write_text(path.read_text().replace("<title>", f"<script>{TEST_HOOKS}{script}</script><title>", 1))
        if new_tab:
            driver.switch_to.new_window("tab")
            driver.active_handle = driver.current_window_handle
        driver.get(f"{path.as_uri()}?{next(version_numbers)}")
        page = pages[driver.active_handle] = PageDriver(driver, download_directory)
        return page.wait_until_idle()

    driver.set_window_size(1400, 1000)
    yield open_page
    overflows = []
    for handle, page in reversed(pages.items()):
        page.run_script("try { localStorage.clear() } catch {}")
        if handle != first_handle:
            driver.close()
            continue
        overflows.append(page.evaluate("document.documentElement.scrollWidth > innerWidth"))
    assert not any(overflows)


def build_graph(side, records):
    facts = [(entity, key, value) for entity, values in records.items() for key, value in values.items()]
    table = pl.DataFrame(facts, dict.fromkeys(("entity", "attribute", "value"), pl.String), orient="row")
    return with_names(Graph.from_tables(side, pl.DataFrame(schema=dict.fromkeys("hrt", pl.String)), table, [*records]))


def get_rows(pair, identifier_pairs):
    columns = (pl.Series([ends[side] for ends in identifier_pairs], dtype=pl.String) for side in (0, 1))
    return np.column_stack([graph.rows(column) for graph, column in zip(pair.graphs, columns, strict=True)])


def build_candidates(rows, confidences, known, threshold):
    confidence = pl.col("confidence")
    columns = {"left": rows[:, 0], "right": rows[:, 1], "confidence": np.array(confidences, float)}
    return pl.DataFrame(columns).with_columns(
        linked=confidence >= threshold, known=pl.Series(known, dtype=pl.Boolean), lesson=confidence * (1 - confidence)
    )


@pytest.fixture
def make_links():
    """Builds the findings of `align`. `left` and `right` add records, or remove those that map to None."""

    def make_links(left=None, right=None, pairs=LINK_CONFIDENCES, known=(), rejected=(), threshold=0.5, **fields):
        sides = (LEFT_RECORDS | (left or {}), RIGHT_RECORDS | (right or {}))
        sides = ({entity: values for entity, values in records.items() if values} for records in sides)
        pair = GraphPair(*(build_graph(side, records) for side, records in enumerate(sides)))
        pairs = {ends: value for ends, value in pairs.items() if ends not in rejected} | dict.fromkeys(known, 1.0)
        table = build_candidates(get_rows(pair, pairs), [*pairs.values()], [ends in known for ends in pairs], threshold)

        def get_reasons(links):
            return [[(f"names: {pair.left.names[a]} ~ {pair.right.names[b]}", -1.5)] for a, b in links.tolist()]

        rejected_rows = get_rows(pair, rejected)
        return Findings(pl.DataFrame(), pair, get_reasons, lambda: table, rejected_rows, threshold=threshold, **fields)

    return make_links


@pytest.fixture
def make_clusters():
    """Builds the findings of `cluster`, for two sources or for one."""

    def make_clusters(known=(), rejected=(), has_sources=True):
        ids = {entity[2]: entity if has_sources else entity[2] for entity in CLUSTER_LABELS}
        graph = build_graph(0, {entity: {"name": f"Record {letter}", "town": "Hull"} for letter, entity in ids.items()})
        pair = GraphPair(graph, graph)

        def get_sorted_rows(pairs):
            return np.sort(get_rows(pair, [(ids[a], ids[b]) for a, b in pairs]), axis=1)

        pairs = {ends: value for ends, value in CLUSTER_CONFIDENCES.items() if ends not in rejected}
        table = build_candidates(get_sorted_rows(pairs), [*pairs.values()], [ends in known for ends in pairs], 0.5)
        links = pl.DataFrame(
            {
                "source": [entity[0] if has_sources else "x" for entity in CLUSTER_LABELS],
                "id": [*ids],
                "cluster": [*CLUSTER_LABELS.values()],
                "confidence": [0.9, 0.8, 0.7, 0.96, 0.95, 0.85],
            }
        )
        labels = links["cluster"].to_numpy()[np.argsort(graph.rows(pl.Series([*ids.values()])))]
        return Findings(links, pair, lambda rows: [[]] * len(rows), lambda: table, get_sorted_rows(rejected), labels)

    return make_clusters


@pytest.fixture
def make_large_cluster():
    """Builds findings with one cluster of `size` long records named Paper, and 27 single records named Paper too."""

    def make_large_cluster(size=37):
        records = {f"r{index}": {"name": "Paper", "text": f"word{index} " * 150} for index in range(size + 27)}
        graph = build_graph(0, records)
        labels = graph.entities.str.slice(1).cast(int).clip(size - 1).to_numpy()
        links = pl.DataFrame({"source": "x", "id": graph.entities, "cluster": labels, "confidence": 0.9})
        table = build_candidates(np.zeros((0, 2), int), [], [], 0.5)
        return Findings(links, GraphPair(graph, graph), lambda rows: [], lambda: table, clusters=labels)

    return make_large_cluster

"""Terminal output. Progress and log messages go to standard error, and results to standard output."""

import datetime
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

lazy from rich import box
lazy from rich.console import Console
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
lazy from rich.table import Table

from mmea.support.errors import escape_control_characters

log = logging.getLogger("mmea")

PROGRESS_LOG_INTERVAL_SECONDS = 10
"""The interval between progress messages when standard error is not a terminal."""
SPEED_ESTIMATE_WINDOW_SECONDS = 300
REDIRECTED_OUTPUT_WIDTH = 240
"""The line width of redirected output, large enough that tables do not wrap."""


def _create_console(stderr: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else REDIRECTED_OUTPUT_WIDTH
    # Markup is off because the output contains user data.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


class StderrHandler(logging.Handler):
    """A logging handler that looks up `sys.stderr` for each record, because a progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print `record` with its control characters escaped."""
        print(escape_control_characters(self.format(record)), file=sys.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` under the column titles in `header`, with control characters escaped."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(escape_control_characters(title), overflow="fold")
    for row in rows:
        table.add_row(*(escape_control_characters(str(cell)) for cell in row))
    _create_console().print(table)


@contextmanager
def progress(total: int, done: int = 0) -> Iterator[Callable[[str], None]]:
    """Report progress through `total` steps, `done` of which are complete, as a bar or as log messages.

    Call the yielded function after each step, with a description of the step.
    """
    progress_bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=_create_console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
        speed_estimate_period=SPEED_ESTIMATE_WINDOW_SECONDS,
    )
    task_id = progress_bar.add_task("", total=total, completed=done)
    last_log_time = time.monotonic()

    def advance_progress(description: str) -> None:
        nonlocal last_log_time
        progress_bar.update(task_id, advance=1, description=description)
        if progress_bar.disable and time.monotonic() > last_log_time + PROGRESS_LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            task = progress_bar.tasks[0]
            seconds = task.time_remaining  # None until two steps have been timed
            estimate = "" if seconds is None else f", {datetime.timedelta(seconds=seconds)} left"
            log.info("%s (%d/%d%s)", description, task.completed, total, estimate)

    with progress_bar:
        yield advance_progress

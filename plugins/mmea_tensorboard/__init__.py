"""Training curves for TensorBoard. With MMEA_TENSORBOARD=1, each run writes them to its `tensorboard/` directory."""

import json
import math
import os
import time
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
lazy from tensorboard.compat.proto.event_pb2 import Event, SessionLog
lazy from tensorboard.summary.writer.record_writer import RecordWriter

import mmea

EVENT_FILE_PREFIX = "events.out.tfevents.mmea"

_last_writes: dict[Path, tuple[Path, int]] = {}
"""The event file and the step that this process wrote last, by run directory."""
_resumed_directories: set[Path] = set()
"""The runs whose earlier epochs this process has read from the log, which is the old run's during an overwrite."""


@mmea.hookimpl
def mmea_epoch_ended(record: dict[str, Any], folder: Path, step: int) -> None:
    """Write `record`, the log entry number `step` of the run in `folder`, if MMEA_TENSORBOARD is set."""
    if not _is_enabled():
        return
    if not find_spec("tensorboard"):
        raise mmea.MMEAError('MMEA_TENSORBOARD requires tensorboard: run pip install ".[tensorboard]" in the checkout')
    event_file, last_step = _last_writes.get(folder, (None, 0))
    if event_file and event_file.exists() and last_step == step - 1:
        _append_events(event_file, [_build_event(record, step)])
    else:
        event_file = _replace_event_file(folder, [*(_read_log(folder)[: step - 1] if step > 1 else ()), record])
        if step > 1:
            _resumed_directories.add(folder)
    _last_writes[folder] = event_file, step


@mmea.hookimpl
def mmea_run_ended(folder: Path) -> None:
    """Make the curves in `folder` those of the finished run, or truncate them if it wrote none."""
    if folder in _resumed_directories:
        _resumed_directories.remove(folder)
        _replace_event_file(folder, _read_log(folder))
    if _last_writes.pop(folder, None) is None:
        start_time = (folder / "run.json").stat().st_mtime_ns
        for path in _list_event_files(folder):
            if path.stat().st_mtime_ns < start_time:
                path.write_bytes(b"")


def _is_enabled() -> bool:
    return os.environ.get("MMEA_TENSORBOARD", "") not in ("", "0")


def _list_event_files(run_directory: Path) -> list[Path]:
    return list((run_directory / "tensorboard").glob(f"{EVENT_FILE_PREFIX}*"))


def _read_log(run_directory: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (run_directory / "log.jsonl").read_text().splitlines()]


def _replace_event_file(run_directory: Path, records: list[dict[str, Any]]) -> Path:
    """Write the log `records` to a new event file in `run_directory`, and truncate the earlier ones.

    A running TensorBoard keeps its offset in each file, so a rewritten file needs a new name. It also stops reading
    a directory whose current file is deleted.
    """
    outdated_files = _list_event_files(run_directory)
    event_file = run_directory / "tensorboard" / f"{EVENT_FILE_PREFIX}.{time.time_ns()}"
    event_file.parent.mkdir(exist_ok=True)
    events = [_build_event(record, step) for step, record in enumerate(records, 1)]
    obsolete_tags = _collect_tags(map(_read_events, outdated_files)) - _collect_tags([events])
    _append_events(event_file, [*_build_reset_events(obsolete_tags), *events])
    for path in outdated_files:
        path.write_bytes(b"")
    return event_file


def _read_events(event_file: Path) -> Iterator[Event]:
    return map(Event.FromString, RawEventFileLoader(str(event_file)).Load())


def _collect_tags(event_streams: Iterable[Iterable[Event]]) -> set[str]:
    return {value.tag for events in event_streams for event in events if event.step for value in event.summary.value}


def _build_reset_events(obsolete_tags: set[str]) -> list[Event]:
    """Return the events that make a running TensorBoard discard the curves that it has loaded.

    The Python loader discards all curves at a START event other than the first. The default Rust loader discards a
    curve only at an earlier step of the same tag, so each of `obsolete_tags` gets a NaN at step 0.
    """
    now = time.time()
    start_event = Event(wall_time=now, step=0, session_log=SessionLog(status=SessionLog.START))
    values = [{"tag": tag, "simple_value": math.nan} for tag in sorted(obsolete_tags)]
    nan_event = Event(wall_time=now, step=0, summary={"value": values})
    return [Event(wall_time=now, file_version="brain.Event:2"), start_event, nan_event, start_event]


def _build_event(record: dict[str, Any], step: int) -> Event:
    scalars = {key: value for key, value in record.items() if isinstance(value, int | float) and key != "epoch"}
    scalars |= {key.replace(".", "/", 1): value for key, value in record["terms"].items()}
    values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
    return Event(wall_time=time.time(), step=step, summary={"value": values})


def _append_events(event_file: Path, events: list[Event]) -> None:
    with event_file.open("ab") as file:
        writer = RecordWriter(file)
        for event in events:
            writer.write(event.SerializeToString())

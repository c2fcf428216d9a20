"""The run's log: `metrics.jsonl`, TensorBoard events, the plot and the validation picture."""

import contextlib
import json
import os
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from forgery_core.errors import UserError
from forgery_core.pictures import encode_png
from forgery_core.storage import write_whole
from forgery_core.training.plot import plot_history
from forgery_core.training.workdir import Workdir

Row = dict[str, float]


class Tracker:
    """Continues the log after `step`. Later rows are dropped, since their steps will be taken again."""

    def __init__(self, workdir: Workdir, step: int) -> None:
        self._workdir = workdir
        logged = _read_rows(workdir.metrics)
        # A checkpoint follows each validation, so a kill cannot leave two validations without one.
        if not step and sum(any(name.startswith("validation/") for name in row) for row in logged) > 1:
            raise UserError(
                f"{workdir.location} holds a run whose checkpoints are gone, so it cannot resume. Use "
                f"--mode=eval or predict, or a new --workdir with --weights={workdir.location}."
            )
        self._rows = [row for row in logged if row["step"] <= step]
        write_whole(workdir.metrics, _lines(self._rows))
        workdir.tensorboard.mkdir(exist_ok=True)
        # SummaryWriter writes from a thread, which would die unnoticed on a full disk.
        self._events = EventsWriter(str(workdir.tensorboard / "events"), f".{os.getpid()}")
        self._emit(step + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, rows: Sequence[Row]) -> None:
        self._rows += rows
        with self._workdir.metrics.open("ab") as file:
            file.write(_lines(rows))
        for row in rows:
            for name in row.keys() - {"step"}:
                tag = name if "/" in name else f"train/{name}"
                self._emit(int(row["step"]), summary=summary.scalar(tag, row[name]))
        self._events.flush()

    def add_picture(self, step: int, picture: np.ndarray) -> None:
        write_whole(self._workdir.pictures / "validation.png", encode_png(picture))
        self._emit(step, summary=summary.image("validation/predictions", picture, dataformats="HWC"))
        self._events.flush()

    def plot(self) -> None:
        write_whole(self._workdir.pictures / "history.png", plot_history(self._rows))

    def close(self) -> None:
        with contextlib.suppress(OSError):  # Everything was flushed, or that has failed already.
            self._events.close()

    def _emit(self, step: int, **contents: object) -> None:
        self._events.write_event(Event(wall_time=time.time(), step=step, **contents))


def _lines(rows: Sequence[Row]) -> bytes:
    return "".join(json.dumps(row, allow_nan=False) + "\n" for row in rows).encode()


def _read_rows(path: Path) -> list[Row]:
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError):  # A kill may have cut the last line short.
            rows.append(json.loads(line))
    return rows

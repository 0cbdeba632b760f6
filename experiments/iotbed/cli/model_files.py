"""Open a model that may be anyone's. The limits hold for the whole process, so only a command can set them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Timer

from iotbed.cli import BAD_INPUT
from iotbed.progress import printable
from iotbed_agent.meter import growing_at_most
from iotbed_detectors.model import Model

_BYTES, _BYTES_PER_BYTE = 2**30, 200  # a forest in ONNX Runtime takes about a third as much
_SECONDS, _SECONDS_PER_BYTE = 20, 5e-6


def opened(path: Path) -> Model:
    return Model.load(path, partial(_limits, path))


@contextmanager
def _limits(path: Path) -> Iterator[None]:
    size = path.stat().st_size
    seconds = _SECONDS + size * _SECONDS_PER_BYTE

    def give_up() -> None:
        reason = f"cannot use the model {path}: one record takes it over {seconds:.0f} s, the limit for its size"
        print(f"iotbed: {printable(reason)}", file=sys.stderr, flush=True)
        os._exit(BAD_INPUT)  # nothing interrupts a graph

    (timer := Timer(seconds, give_up)).start()
    try:
        with growing_at_most(_BYTES + size * _BYTES_PER_BYTE):
            yield
    finally:
        timer.cancel()

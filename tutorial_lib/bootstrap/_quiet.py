"""Keeping TensorFlow's start-up notices, and those that the lessons cause, out of the way."""

import contextlib
import logging
import os
import sys
import tempfile
import traceback
from collections.abc import Iterator

# The lessons make one of these for each run, and TensorFlow counts them all as one function.
_MADE_FOR_EACH_RUN = ("make_loop.<locals>.loop", "TensorFlowTrainer._make_function")


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Import TensorFlow in this block to hide its start-up notices, unless the import fails.

    TensorFlow's Python warnings still show afterwards, except two that the lessons cause on
    purpose. Of its native log only errors show, because it warns of each distributed data set.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    with _standard_error_held():  # TensorFlow prints while it loads, before it reads that variable
        yield
        if tensorflow := sys.modules.get("tensorflow"):
            tensorflow.config.list_physical_devices()  # it logs an error if there is no GPU driver
    logger = logging.getLogger("tensorflow")
    logger.setLevel(logging.WARNING)  # in a notebook it would report every sum over replicas
    logger.addFilter(_is_news)


@contextlib.contextmanager
def _standard_error_held() -> Iterator[None]:
    """Hold back what native code writes there, and show it only after an exception."""
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            try:
                yield
            finally:
                os.dup2(original, 2)
                os.close(original)
        except Exception:
            held.seek(0)
            print(held.read().decode(errors="replace"), end="", file=sys.stderr)
            raise


def _is_news(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    if "eagerly has significant overhead" in message:  # the lessons step through `run` by hand
        return False
    if "triggered tf.function retracing" not in message:
        return True
    if any(name in message for name in _MADE_FOR_EACH_RUN):
        return False
    # The library's Trainers, audits, exercises and panels trace afresh too.
    callers = {frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None)}
    return not any(name.startswith("tutorial_lib.") for name in callers - {__name__})

"""Keeping TensorFlow's start-up notices out of the way."""

import contextlib
import logging
import os
import sys
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hold back what native code writes to standard error, and show it only after an exception.

    TensorFlow prints while it loads, before it reads TF_CPP_MIN_LOG_LEVEL.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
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
    # Comparing strategies traces many functions on purpose, and TensorFlow would warn of each.
    logging.getLogger("tensorflow").setLevel(logging.ERROR)

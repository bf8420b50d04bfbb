"""The lessons' set-up cell. This module imports no TensorFlow: it decides which one may load."""

import importlib.util

from tutorial_lib import _tpu_setup
from tutorial_lib._quiet import quiet

__all__ = ["quiet", "setup"]


def setup(*, require_tpu: bool = False) -> None:
    """Get any attached TPU ready, and say what will run where. Call it before importing TensorFlow.

    On a Colab or Kaggle TPU this installs TensorFlow for it. It changes no other machine's
    packages. If the TPU does not work, it says why and the CPU takes over, unless `require_tpu`.
    """
    outcome = _tpu_setup.prepare()
    if require_tpu and not outcome.tpu_replicas:
        raise RuntimeError(
            f"A TPU is required, but {outcome.problem or 'none is attached'}.\n"
            f"What to do: {outcome.advice()}"
        )
    if importlib.util.find_spec("tensorflow") is None:
        raise ModuleNotFoundError(
            'TensorFlow is not installed. Run  pip install "tensorflow>=2.19,<2.23"  and restart '
            "the kernel, or start the lessons with `make lessons`."
        )
    print(outcome.notice())
    if outcome.problem:
        print("Until then, everything runs on logical CPU replicas.")

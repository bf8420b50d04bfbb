"""Variables that the steps use, but that belong to neither network nor optimizer."""

import re

import numpy as np
import tensorflow as tf


class OutsideVariables:
    """A checkpoint does not hold them. That does no harm while the steps only read them."""

    def __init__(self) -> None:
        self._first_values: list[tuple[tf.Variable, np.ndarray]] = []

    def watch(self, used: list[tf.Variable], own: list[tf.Variable]) -> None:
        known = {copy.ref() for v in own for copy in (v, *getattr(v, "values", ()))}
        self._first_values += [(v, v.numpy()) for v in used if v.ref() not in known]

    def look_again(self) -> None:
        """Count only the changes from now on."""
        self._first_values = [(variable, variable.numpy()) for variable, _ in self._first_values]

    def changed(self) -> list[str]:
        names = {
            re.sub(r"(/replica_\d+)?:0$", "", variable.name)
            for variable, first in self._first_values
            if variable.numpy().tobytes() != first.tobytes()
        }
        return sorted(names)

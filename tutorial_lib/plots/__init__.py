"""The lessons' one figure style, and the pictures that several of them draw."""

from tutorial_lib.plots._charts import dashboard, grid, samples, surface
from tutorial_lib.plots._diagrams import board_diagram, replica_diagram, tape_diagram
from tutorial_lib.plots._style import REFERENCE, RIGHT, WRONG, figure

__all__ = [
    "RIGHT",
    "WRONG",
    "REFERENCE",
    "figure",
    "samples",
    "grid",
    "surface",
    "dashboard",
    "replica_diagram",
    "board_diagram",
    "tape_diagram",
]

"""Maintainers' scripts. Run them from the repository root: `python -m tools.NAME`."""

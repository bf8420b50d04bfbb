"""Runs inside a lesson's kernel, after its last cell. See conftest.py at the root."""

from tutorial_lib.widgets import Panel


def try_every_panel(namespace):
    panels = [value for value in namespace.values() if isinstance(value, Panel)]
    assert panels, "the lesson has no panel"
    for panel in panels:
        # All low, then all high: each control meets both its extremes, in few runs.
        settings = [dict.fromkeys(panel.controls, end) for end in (0, -1)]
        if not panel.buttons:  # cheap, so try each on its own as well
            settings += [{name: end} for name in panel.controls for end in (0, -1)]
        for turn, ends in enumerate(settings):
            for name, end in ends.items():
                control = panel.controls[name]
                control.index = end % len(control.options)
                if panel.error:
                    raise panel.error
            # Every button meets the low ends. The first alone meets the high ones, which are slow.
            for button in list(panel.buttons.values())[: 1 if turn else None]:
                panel._image.value, panel._report.value = b"", ""
                button.click()
                if panel.error:
                    raise panel.error
            drawn = bytes(panel._image.value).startswith(b"\x89PNG")
            assert drawn or "<table" in panel._report.value, f"nothing to see at {ends}"

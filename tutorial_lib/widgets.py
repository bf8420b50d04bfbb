"""Showing figures, live or behind controls. Works with ipywidgets 7.7 and 8, without threads.

A lesson's plotting function returns a figure. If it trains, it yields instead: a figure whenever
there is something new to see, and a number from 0 to 1 to move the progress bar. A panel can
show a yielded `Report` too.
"""

import gc
import html
import inspect
import io
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ipywidgets
from IPython.display import Image, display
from matplotlib.figure import Figure

from tutorial_lib.report import Report

__all__ = ["Live", "Panel", "show"]

_Drawing = Figure | Iterator[Figure | Report | float]
_DOUBLE_CLICK_SECONDS = 0.5


class Live:
    """One place in a cell's output, where each new figure replaces the one before."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, figure: Figure) -> None:
        image = Image(_png(figure), format="png")
        if self._handle is None:
            self._handle = display(image, display_id=True)
        else:
            self._handle.update(image)


def show(drawing: _Drawing) -> None:
    """Display a figure, or each yielded figure in turn. The last one stays in the notebook."""
    live = Live()
    for frame in _frames(drawing):
        if isinstance(frame, Figure):
            live.show(frame)


class Panel:
    """Controls for a plotting function. Each keyword gives the choices for that argument.

    Controls start at the function's defaults. With no `buttons`, the figure is redrawn when a
    control is released. With several, the function gets the pressed one's label as `button`.
    """

    def __init__(
        self,
        function: Callable[..., _Drawing],
        *,
        buttons: Sequence[str] = (),
        **choices: Sequence[Any],
    ) -> None:
        self._function, self._runs = function, 0
        self._last_press: tuple[Any, float] = None, 0.0  # what was asked, and when it was done
        parameters = inspect.signature(function).parameters
        self.controls = {
            name: _control(name, list(options), parameters) for name, options in choices.items()
        }
        self.buttons = {
            label: ipywidgets.Button(description=label, button_style="primary") for label in buttons
        }
        self.error: Exception | None = None  # why the last drawing failed, if it did
        self._image = ipywidgets.Image(
            format="png",
            layout={"max_width": "100%", "display": "none", "align_self": "flex-start"},
        )
        self._progress = ipywidgets.FloatProgress(
            max=1, layout={"width": "160px", "visibility": "hidden"}
        )
        self._status = ipywidgets.HTML(html.escape(f"Press {buttons[0]}.") if buttons else "")
        self._report = ipywidgets.HTML()
        bar = [*self.buttons.values(), self._progress] if buttons else []
        self._box = ipywidgets.VBox(
            [*self.controls.values(), ipywidgets.HBox(bar), self._status, self._image, self._report]
        )
        for button in self.buttons.values():
            button.on_click(lambda pressed: self._press(pressed.description))
        if not buttons:
            for control in self.controls.values():
                control.observe(lambda _: self._draw(), "value")
            self._draw()

    def _ipython_display_(self) -> None:
        # A saved notebook keeps no live widget, so this line is all that it can show.
        print("If you see no controls here, run this cell.")
        display(self._box)

    def _press(self, button: str) -> None:
        """A second click waits in the kernel's queue, and arrives as soon as the first is done."""
        asked = button, [control.value for control in self.controls.values()]
        before, done = self._last_press
        if asked != before or time.monotonic() - done > _DOUBLE_CLICK_SECONDS:
            self._draw(button)
        self._last_press = asked, time.monotonic()

    def _draw(self, button: str | None = None) -> None:
        settings = {name: control.value for name, control in self.controls.items()}
        if len(self.buttons) > 1:
            settings["button"] = button
        self.error, self._progress.value = None, 0
        self._set_status("Working…", busy=True)
        outcome = "Interrupted."
        try:
            for frame in _frames(self._function(**settings)):
                if isinstance(frame, Figure):
                    # Swapping an image's bytes does not flicker, as clearing an Output does.
                    self._image.value, self._image.layout.display = _png(frame), None
                elif isinstance(frame, Report):
                    self._report.value = frame._repr_html_()
                else:
                    self._progress.value = frame
            outcome, self._progress.value = "Done.", 1
        except KeyboardInterrupt:
            pass
        except Exception as error:  # raised from a callback, it would reach no one
            self.error, outcome = error, f"{type(error).__name__}: {error}"
        finally:
            self._set_status(outcome, busy=False)
        self._runs += 1
        if self._runs % 8 == 0:
            gc.collect()  # old figures hold reference cycles, and would pile up for a long time

    def _set_status(self, text: str, *, busy: bool) -> None:
        self._status.value = html.escape(text)
        # A full bar looks like another button. Hidden, it keeps its place, so nothing moves.
        self._progress.layout.visibility = None if busy else "hidden"
        for button in self.buttons.values():
            button.disabled = busy


def _control(name: str, options: list[Any], parameters: Any) -> ipywidgets.Widget:
    if name not in parameters or parameters[name].default not in options:
        raise ValueError(
            f"Give the function an argument {name!r} whose default is one of {options}."
        )
    shared = {
        "value": parameters[name].default,
        "description": name,
        "style": {"description_width": "140px"},
        "layout": {"width": "460px", "max_width": "98%"},
    }
    if isinstance(options[0], str):
        return ipywidgets.Dropdown(options=options, **shared)
    labelled = [(f"{option:g}", option) for option in options]
    return ipywidgets.SelectionSlider(options=labelled, continuous_update=False, **shared)


def _frames(drawing: _Drawing) -> Iterator[Figure | Report | float]:
    return iter([drawing]) if isinstance(drawing, Figure) else drawing


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    # A white ground keeps the text readable in dark themes.
    figure.savefig(buffer, format="png", dpi=90, facecolor="white")
    return buffer.getvalue()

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
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ipywidgets
from IPython.display import HTML, Image, display
from matplotlib.figure import Figure

from tutorial_lib.report import Report

__all__ = ["Live", "Panel", "show"]

_Drawing = Figure | Iterator[Figure | Report | float]
_DOUBLE_CLICK_SECONDS, _LONG_SECONDS = 0.5, 2
_DOTS_PER_INCH = 90  # on the page. A picture has twice as many, for high-density screens.
# A panel in a saved notebook is missing or dead. Only a live one hides its own advice.
_ADVICE = (
    '<p class="advice-{id}">These controls need a running notebook. If they are missing here, or '
    "do nothing, choose Run all.</p>"
)
_HIDE_ADVICE = (
    "<style>body:has(.panel-{id}:not(.jupyter-widgets-disconnected)) .advice-{id} "
    "{{display: none}}</style>"
)
_BUSY = "While another cell is running, the controls wait their turn."


class Live:
    """One place in a cell's output, where each new figure replaces the one before."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, figure: Figure) -> None:
        image = Image(_png(figure), width=_width(figure), metadata={"alt": figure.get_suptitle()})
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
        self._status = ipywidgets.HTML(
            html.escape(f"Press {buttons[0]}. {_BUSY}") if buttons else ""
        )
        self._report = ipywidgets.HTML()
        bar = [*self.buttons.values(), self._progress] if buttons else []
        parts = ipywidgets.HBox(bar), self._status, self._image, self._report
        self._id = uuid.uuid4().hex[:12]
        hider = ipywidgets.HTML(_HIDE_ADVICE.format(id=self._id))
        self._box = ipywidgets.VBox([*self.controls.values(), *parts, hider])
        self._box.add_class(f"panel-{self._id}")
        self._shown: dict[str, Any] = {}  # the settings that made the result on show
        for button in self.buttons.values():
            button.on_click(lambda pressed: self._press(pressed.description))
        for control in self.controls.values():
            control.observe(lambda _: self._say_if_stale() if buttons else self._draw(), "value")
        if not buttons:
            self._draw()

    def _ipython_display_(self) -> None:
        display(HTML(_ADVICE.format(id=self._id)), self._box)

    def _say_if_stale(self) -> None:
        old = [f"{n} = {v}" for n, v in self._shown.items() if v != self.controls[n].value]
        stale = (
            f"The result below is out of date: it was made with {', '.join(old)}. " if old else ""
        )
        self._status.value = html.escape(f"{stale}Press {' or '.join(self.buttons)}.")

    def _press(self, button: str) -> None:
        """A double click's second half waits in the kernel's queue until a long run is done."""
        asked = button, [control.value for control in self.controls.values()]
        before, done = self._last_press
        if asked != before or time.monotonic() - done > _DOUBLE_CLICK_SECONDS:
            started = time.monotonic()
            self._draw(button)
            was_long = time.monotonic() - started > _LONG_SECONDS
            self._last_press = asked if was_long else None, time.monotonic()

    def _draw(self, button: str | None = None) -> None:
        settings = {name: control.value for name, control in self.controls.items()}
        self._shown, picture, table = dict(settings), None, ""
        if len(self.buttons) > 1:
            settings["button"] = button
        self.error, self._progress.value = None, 0
        self._set_status("Working…", busy=True)
        outcome = "Interrupted."
        try:
            for frame in _frames(self._function(**settings)):
                if isinstance(frame, Figure):
                    # Swapping an image's bytes does not flicker, as clearing an Output does.
                    picture = self._image.value = _png(frame)
                    self._image.width, self._image.layout.display = _width(frame), None
                elif isinstance(frame, Report):
                    table = frame._repr_html_()
                else:
                    self._progress.value = frame
            outcome, self._progress.value = "Done.", 1
        except KeyboardInterrupt:
            pass
        except Exception as error:  # raised from a callback, it would reach no one
            self.error, outcome = error, f"{type(error).__name__}: {error}"
        finally:
            self._image.layout.display, self._report.value = None if picture else "none", table
            self._set_status(outcome, busy=False)
        self._runs += 1
        if self._runs % 8 == 0:
            gc.collect()  # old figures hold reference cycles, and would pile up for a long time

    def _set_status(self, text: str, *, busy: bool) -> None:
        self._status.value = html.escape(text)
        # A full bar looks like another button. Hidden, it keeps its place, so nothing moves.
        self._progress.layout.visibility = None if busy else "hidden"
        for button in self.buttons.values():
            button.disabled = busy and inspect.isgeneratorfunction(self._function)  # it is slow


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
    figure.savefig(buffer, format="png", dpi=2 * _DOTS_PER_INCH, facecolor="white")
    return buffer.getvalue()


def _width(figure: Figure) -> int:
    return round(figure.get_figwidth() * _DOTS_PER_INCH)

"""JupyterLab in headless Chromium, on loopback: run a lesson, work its panel, watch the result.

BROWSER_LESSONS picks the lessons by a pattern. Screenshots go to build/screenshots.
"""

import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.request

import nbformat
import pytest

from tests.browser import CHROMIUM, NO_CHROMIUM, launch, playwright
from tests.helpers import ROOT
from tutorial_lib.__main__ import main

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason=NO_CHROMIUM)]
browser = pytest.fixture(name="browser")(launch)

PATTERN = os.environ.get("BROWSER_LESSONS", "03") + "_*.ipynb"
CHOSEN = [
    p for p in sorted(ROOT.glob(f"notebooks/{PATTERN}")) if b"widgets.Panel(" in p.read_bytes()
]
SETTINGS = {
    "notebook-extension/tracker": '{"windowingMode": "none"}',  # keep every cell in the page
    "apputils-extension/themes": '{"theme": "JupyterLab Dark"}',
    "apputils-extension/notification": '{"fetchNews": "false", "checkForUpdates": false}',
}
MINUTES = 60_000
SMALL_PANEL = """from tutorial_lib import plots, widgets
widgets.Panel(lambda size=1: plots.figure(str(size))[0], size=[1, 2])"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    home = tmp_path_factory.mktemp("lab")
    main(["lessons", str(home / "lessons")])
    for name in ("first", "second"):
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(SMALL_PANEL)])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, home / f"lessons/{name}.ipynb")
    for name, text in SETTINGS.items():
        path = home / f"config/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port, token = free.getsockname()[1], secrets.token_hex()
    flags = (
        f"--no-browser --allow-root --ip=127.0.0.1 --port={port} --expose-app-in-browser "
        f"--IdentityProvider.token={token} --LabApp.extension_manager=readonly "
        "--LabApp.news_url=None"
    ).split()
    env = os.environ | {
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_CONFIG_PATH": str(ROOT / "tools/jupyter"),  # as `make lessons` sets it
        "JUPYTER_DATA_DIR": str(home / "data"),
    }
    with (home / "log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *flags],
            cwd=home / "lessons",
            env=env,
            stderr=log,
        )
    try:
        address = f"http://127.0.0.1:{port}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(240):
            try:
                direct.open(f"{address}/api").close()
                break
            except OSError:
                time.sleep(0.25)
        yield f"{address}/lab/tree/{{}}?reset&token={token}"
    finally:
        server.terminate()
        server.wait()


@pytest.fixture
def page(browser):
    return browser.new_page(viewport={"width": 1400, "height": 1000})


def command(page, name, **arguments):
    page.evaluate(
        "([n, a]) => jupyterapp.commands.execute(n, a).then(() => 0, () => 0)", [name, arguments]
    )


def wait_for_the_kernel(page):
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'",
        timeout=2 * MINUTES,
    )


def run_all(page):
    wait_for_the_kernel(page)
    command(page, "notebook:run-all-cells")


def advice_and_picture(page):
    """Those of the tab in front."""
    tab = page.locator(f"[id='{page.evaluate('jupyterapp.shell.currentWidget.id')}']")
    return tab.locator("p[class^=advice]"), tab.locator(".widget-vbox img")


def test_a_saved_panel_keeps_its_picture_and_its_advice_beside_a_live_one(lab, page):
    expect = playwright.expect
    for name in ("first.ipynb", "second.ipynb"):
        page.goto(lab.format(name))
        run_all(page)
        advice, picture = advice_and_picture(page)
        expect(picture).to_be_visible()
        expect(advice).to_have_css("display", "none")
        if name == "first.ipynb":
            command(page, "docmanager:save")
            page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")

    def reopened(name):
        command(page, "docmanager:open", path=name)
        page.wait_for_function(f"jupyterapp.shell.currentWidget.title.label == '{name}'")
        wait_for_the_kernel(page)
        return advice_and_picture(page)

    advice, _ = reopened(CHOSEN[0].name)  # as it is published, with no panel
    expect(advice).to_have_css("display", "block")
    advice, picture = reopened("first.ipynb")  # as a reader saved it
    expect(picture).to_be_visible(timeout=MINUTES)
    assert picture.evaluate("img => img.naturalWidth / img.width") == pytest.approx(2, abs=0.01)
    expect(advice).to_have_css("display", "block")
    expect(page.get_by_text("model not found")).to_have_count(0)


@pytest.mark.parametrize("lesson", CHOSEN, ids=lambda path: path.stem[:2])
def test_run_all_then_move_a_control_and_the_result_changes(lab, page, lesson):
    expect = playwright.expect
    page.goto(lab.format(lesson.name))
    run_all(page)
    expect(page.locator(".jp-Notebook [data-mime-type$='stderr']:visible")).to_have_count(0)
    assert page.locator(".jp-Notebook mjx-container").count() > 0
    expect(page.locator("mjx-merror")).to_have_count(0)
    assert "$" not in "".join(page.locator(".jp-RenderedMarkdown").all_inner_texts())

    panel = page.locator(".widget-vbox")
    status, buttons = panel.locator(".widget-html-content").first, panel.locator("button")

    def look():
        if buttons.count():
            buttons.first.click()
            expect(status).to_have_text("Working…")
        expect(status).to_have_text("Done.", timeout=3 * MINUTES)
        page.wait_for_timeout(500)  # for the picture to be painted
        return panel.locator("img:visible, table").screenshot()

    def button_places():
        top = panel.bounding_box()["y"]
        return [(box["x"], box["y"] - top) for box in (b.bounding_box() for b in buttons.all())]

    places = button_places()
    before = look()
    handle = panel.locator(".noUi-handle").first
    at_the_top = handle.get_attribute("aria-valuenow") == handle.get_attribute("aria-valuemax")
    handle.press("ArrowLeft" if at_the_top else "ArrowRight")
    if not buttons.count():
        expect(status).to_have_text("Working…")
    assert look() != before
    assert button_places() == places

    cells = page.locator(".jp-Notebook .jp-Cell")
    length = cells.last.bounding_box()["y"] - cells.first.bounding_box()["y"]
    page.set_viewport_size({"width": 1400, "height": int(length) + 1000})  # the whole lesson
    cells.first.scroll_into_view_if_needed()
    page.locator(".jp-Notebook").screenshot(path=ROOT / f"build/screenshots/{lesson.stem}.png")
    expect(page.locator(".jp-Notebook [data-mime-type$='stderr']:visible")).to_have_count(0)
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")

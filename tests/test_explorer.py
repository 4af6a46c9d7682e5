"""The explorer, in JupyterLab in a real browser. `.ci/servers.sh` installs one."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time

import nbformat
import numpy as np
import pytest
import xarray as xr
from matplotlib.backend_bases import MouseEvent

import solarflow as sf

#: They keep Chromium from calling home.
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
IS_DARK = """([x, y]) =>
    document.querySelector(".jupyter-matplotlib-canvas-div canvas")
        .getContext("2d").getImageData(x, y, 1, 1).data[0] < 80
"""
CELL = """
import solarflow as sf, xarray as xr
atm, obs = (xr.open_zarr(name, consolidated=False) for name in ("maps.zarr", "scan.zarr"))
atm.solarflow.explore(obs)
"""


@pytest.fixture(scope="module")
def series(inverted_spot):
    """Two frames, of which the second is the first upside down."""
    times = xr.DataArray(np.array(["2020-01-01T12:00", "2020-01-01T12:12"], "datetime64[ns]"), dims="time", name="time")
    return [
        xr.concat([one, one.isel(y=slice(None, None, -1)).assign_coords(y=one.y)], times, "all")
        for one in inverted_spot
    ]


@pytest.fixture
def lab(tmp_path):
    """The address of a JupyterLab on loopback, which serves `tmp_path`."""
    token, runtime = secrets.token_hex(), tmp_path / "runtime"
    options = {
        "ip": "127.0.0.1",
        "port": 0,
        "IdentityProvider.token": token,
        "ServerApp.allow_root": True,
        "LabApp.news_url": "",
        "LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        "LabApp.extension_manager": "readonly",
    }
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", *(f"--{k}={v}" for k, v in options.items())]
    folders = {f"JUPYTER_{kind}_DIR": str(runtime) for kind in ("RUNTIME", "CONFIG", "DATA")}
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | folders) as server:
        try:
            deadline = time.monotonic() + 120
            while not list(runtime.glob("jpserver-*-open.html")):
                assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
                time.sleep(0.2)
            port = json.loads(next(runtime.glob("jpserver-*.json")).read_text())["port"]
            yield f"http://127.0.0.1:{port}/doc/tree/explore.ipynb?token={token}"
        finally:
            server.terminate()


def place_of(explorer, x, y):
    """Where a pixel of the map is in the figure, from its lower left corner."""
    explorer.figure.draw_without_rendering()
    return explorer.axes.images[0].get_transform().transform((x, y))


def test_clicks_and_controls(series):
    obs, atm = series
    explorer = sf.explore(atm, obs)
    canvas = explorer.figure.canvas
    canvas.callbacks.process(
        "button_press_event", MouseEvent("button_press_event", canvas, *place_of(explorer, 13, 20), 1)
    )
    assert explorer.fit.field_strength == atm.field_strength.isel(time=0, x=13, y=20)
    explorer.axes.set_xlim(10, 30)
    explorer.controls["time"].value = 1
    explorer.controls["map"].value = "chi2"
    np.testing.assert_array_equal(explorer.fit.observed, obs.profiles.isel(time=1, x=13, y=20))
    np.testing.assert_array_equal(explorer.axes.images[0].get_array(), atm.chi2.isel(time=1))
    assert explorer.axes.get_xlim() == (10, 30)


def test_in_a_browser(series, tmp_path, request):
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which(os.environ.get("SOLARFLOW_BROWSER", "chromium"))
    if not chromium and "SOLARFLOW_BROWSER" not in os.environ:
        pytest.skip("no chromium on the PATH; set SOLARFLOW_BROWSER")
    assert chromium, "SOLARFLOW_BROWSER names no program"
    obs, atm = series
    obs.to_zarr(tmp_path / "scan.zarr", consolidated=False)
    atm.to_zarr(tmp_path / "maps.zarr", consolidated=False)
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)], metadata=kernel), tmp_path / "explore.ipynb"
    )
    twin = sf.explore(atm, obs)
    right, up = place_of(twin, 13, 20)

    def strength(frame):
        return f"Field strength {atm.field_strength.isel(time=frame, x=13, y=20).item():.0f}"[:-1]

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page(
            viewport={"width": 1500, "height": 950}
        )
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page.goto(request.getfixturevalue("lab"))
        page.get_by_text("(ipykernel) | Idle").wait_for()
        page.locator(".jp-Cell .cm-content").click()
        page.keyboard.press("Control+Enter")
        readout, screen = (
            page.locator(".widget-html-content"),
            page.locator(".jupyter-matplotlib-canvas-div canvas").last,
        )
        expect(readout).to_contain_text("x 16 · y 16")
        expect(screen).to_have_attribute("width", str(int(twin.figure.bbox.width)))
        screen.click(position={"x": right, "y": twin.figure.bbox.height - up})
        expect(readout).to_contain_text(f"x 13 · y 20 · time 2020-01-01 12:00:00 · {strength(0)}")
        page.locator(".noUi-handle").press("ArrowRight")
        expect(readout).to_contain_text(f"x 13 · y 20 · time 2020-01-01 12:12:00 · {strength(1)}")
        right, up = place_of(twin, 13, 11)  # in the umbra of the second frame only
        page.wait_for_function(IS_DARK, arg=[right, twin.figure.bbox.height - up])

"""The manual's examples run as they are written, and its reference and links are current."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from astropy.io import fits
from typer.testing import CliRunner

import solarflow as sf
from solarflow.cli.app import app
from solarflow.operations.simulate import simulate_sunspot

ROOT = Path(__file__).parents[1]


def run_examples(page, names, scheduler):
    """Run a page's Python blocks in one namespace, and its solarflow commands, in order."""
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", (ROOT / "docs" / page).read_text("utf-8"), re.S | re.M)
    for language, code in blocks:
        if language == "python":
            exec(compile(code, page, "exec"), names)
        for line in re.findall(r"^solarflow (.*)", code if language == "sh" else "", re.M):
            words = shlex.split(line, comments=True)
            shared = ["--scheduler", scheduler] * any(word.endswith(".zarr") for word in words[words.index("-o") :])
            assert CliRunner().invoke(app, words + shared, catch_exceptions=False).exit_code == 0, line
    return names


def test_the_tutorial_on_real_files(real_data, cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scan").symlink_to(real_data / "hinode-sunspot")
    names = run_examples("tutorial.md", {}, cluster.scheduler_address)
    assert 0 < names["flux"].unsigned_error < 0.01 * names["flux"].unsigned
    assert names["flux"].signed < 0
    assert fits.getheader("radial.fits")["CRVAL1"] == pytest.approx(450, abs=1)
    assert {"magnetogram.png", "pixel.png", "overview.png"} <= {path.name for path in tmp_path.iterdir()}


def test_the_analysis_page(inverted_spot, cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    obs, atm = inverted_spot
    names = run_examples("analysis.md", {"obs": obs, "atm": atm}, cluster.scheduler_address)
    true = sf.magnetic_flux(simulate_sunspot(32)[1], ~names["weak"])
    assert names["flux"].signed == pytest.approx(float(true.signed), rel=0.03)


def test_the_reference_is_current():
    written = runpy.run_path(str(ROOT / "tools" / "reference.py"))["page"]()
    assert (ROOT / "docs" / "reference.md").read_text("utf-8") == written, "run python tools/reference.py"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w\- ²]", "", title.lower()).replace(" ", "-") for title in headings], anchor

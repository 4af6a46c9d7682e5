"""Machine code on disk is never stale, damaged or another processor's, and no folder needs to be writable."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numba
import numpy as np
import pytest

from solarflow.simd import cache as kernel_cache
from solarflow.simd.cache import PACKAGE, UPPER_LAYERS, sources_of
from solarflow.simd.compiling import kernel

PROBE = """
from solarflow.simd.arrays import lane_array, lanes
from solarflow.simd.compiling import kernel

@kernel
def probe(values):
    lanes(values)[0] = lanes(values)[0] + 3.0

values = lane_array(1)
values += 5
probe(values)
print(values[0, 0], "loaded" if probe.stats.cache_hits else "compiled")
"""


def double(x):
    return 2 * x


def call(value):
    """The answer of a new kernel, as in a new process, and whether its code came from the disk."""
    compiled = kernel(double)
    return compiled(value), bool(compiled.stats.cache_hits)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    # numba reads its environment again whenever it compiles.
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path / "solarflow"


@pytest.fixture
def install(tmp_path):
    """A copy of the package with a tiny kernel in it, and a function that runs that in new processes, all at once."""
    copy = shutil.copytree(PACKAGE, tmp_path / "solarflow", ignore=shutil.ignore_patterns("__pycache__", "weights"))
    (copy / "physics/probe.py").write_text(PROBE)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}

    def run(*environments):
        command = [sys.executable, "-B", "-m", "solarflow.physics.probe"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started = [subprocess.Popen(command, cwd=tmp_path, env=inherited | one, **pipes) for one in environments]
        return [process.communicate()[0].strip() for process in started]

    return copy, run


def test_numba_still_has_the_internals_that_we_use(folder):
    advice = f"numba {numba.__version__} no longer calls our cache as it did. Adapt solarflow/simd/internals.py."
    assert call(4) == (8, False) and len(list(folder.glob("*.kernel"))) == 1, advice
    assert call(4) == (8, True), advice


def test_processors_share_a_folder_and_an_upgrade_of_the_lanes_is_noticed(install):
    copy, run = install
    processors = {}, {"NUMBA_CPU_NAME": "generic"}
    assert run(*processors) == ["8.0 compiled"] * 2
    assert len(list(copy.rglob("*.kernel"))) == 2
    assert run(*processors) == ["8.0 loaded"] * 2
    lanes = copy / "simd/lanes.py"
    lanes.write_text(lanes.read_text("utf-8").replace("builder.fadd(a, b,", "builder.fmul(a, b,"), "utf-8")
    assert run({}) == ["15.0 compiled"]


def test_installs_of_the_same_sources_share_a_common_folder_and_others_keep_apart(install, tmp_path):
    copy, run = install
    common = {"NUMBA_CACHE_DIR": str(tmp_path / "common")}
    twin, other = (shutil.copytree(copy, tmp_path / name / "solarflow") for name in ("twin", "other"))
    (other / "physics/probe.py").write_text(PROBE.replace("3.0", "4.0"))
    within = [common | {"PYTHONPATH": str(package.parent), "PYTHONSAFEPATH": "1"} for package in (twin, other)]
    assert run(common, within[1]) == ["8.0 compiled", "9.0 compiled"]
    assert run(*within) == ["8.0 loaded", "9.0 loaded"]


def test_the_digest_covers_every_layer_that_a_kernel_can_import():
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    rows = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    layers = [row.split(" | ") for row in rows]
    files = {path: path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    for depth, row in enumerate(layers):
        below = {name for lower in layers[depth + 1 :] for name in lower}
        for name in set(row) - {"accessor"}:
            reachable = {path for path, layer in files.items() if layer in {name, *below}}
            assert reachable <= set(sources_of(PACKAGE / name / "kernels.py")), (name, UPPER_LAYERS)


def test_damaged_code_is_compiled_again_and_repaired(folder):
    call(4)
    (path,) = folder.iterdir()
    whole = path.read_bytes()
    for content in (b"", whole[:-100], whole[:400] + bytes([whole[400] ^ 1]) + whole[401:]):
        path.write_bytes(content)
        assert [call(4), call(4)] == [(8, False), (8, True)]


def test_code_under_another_variant_s_name_is_not_run(folder):
    call(4), call(np.float32(0.25))
    first, second = folder.iterdir()
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0]), first.write_bytes(contents[1])
    assert [call(4), call(np.float32(0.25))] == [(8, False), (0.5, False)]


def test_a_read_only_install_uses_the_home_folder_or_does_without(tmp_path, monkeypatch, caplog):
    # Permissions do not bind root, but nobody can make a folder where a file is.
    (tmp_path / "__pycache__").touch()
    (tmp_path / "module.py").write_text("def double(x): return 2 * x")
    monkeypatch.setattr(double, "__code__", double.__code__.replace(co_filename=str(tmp_path / "module.py")))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert [call(4), call(4)] == [(8, False), (8, True)]
    assert not caplog.text

    kernel_cache._warn_once.cache_clear()
    monkeypatch.setenv("HOME", str(tmp_path / "__pycache__"))
    assert [call(4), call(4)] == [(8, False), (8, False)]
    assert caplog.text.count("Set NUMBA_CACHE_DIR") == 1

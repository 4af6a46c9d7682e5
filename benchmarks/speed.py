"""One core's rate and quality through the Python interface, beside pyMilne's: python -m benchmarks.speed"""

import os
import tempfile
import time
from dataclasses import replace

import numpy as np
import xarray as xr

import solarflow as sf
from benchmarks import peer
from benchmarks.timing import REAL_DATA, header, machine, rate, row
from solarflow.atmospheres.milne_eddington.draws import draw_broadly
from solarflow.dataset.calibration import read_calibration
from solarflow.dataset.settings import read_settings
from solarflow.fitting.levenberg_marquardt import Stopping
from solarflow.fitting.problem import Problem
from solarflow.fitting.screening import screen
from solarflow.fitting.search import fit_block

import slits
import synthetic
from synthetic import NOISE, PLAIN, as_rows, at_noise_level, atmospheres, coverage, mean_square, observe

SEED, PIXELS, PEER_PIXELS = 2027, 100_000, 2000
# pyMilne's own atomic data, so that both codes can reach the noise on the same profiles.
LINES = [sf.Line(6301.4995, 2, 2, 1.84, 1.5, -0.718), sf.Line(6302.4931, 1, 0, 2.49, 0, -1.16)]
SHARP = sf.Instrument(synthetic.HINODE.wavelength, LINES)
BLURRED = sf.Instrument(SHARP.wavelength, LINES, psf_fwhm=0.025)
SIX_POINTS = sf.Instrument(synthetic.SIX_POINTS.wavelength, [sf.Line(6173.334, 1, 0, 2.5, 0, -2.88)])
COVERED = ("field_strength", "inclination", "azimuth", "los_velocity")
EQUAL = {"weights": [1, 1, 1, 1], "fixed": PLAIN}


def rms(values):
    return float(np.sqrt((values**2).mean()))


def compare(work, ours, quality, theirs):
    speed, their_quality = theirs or (None, "")
    cells = (f"{speed:,.0f}", their_quality, f"**{ours / speed:.0f}×**") if speed else ("", "", "")
    row(work, f"{ours:,.0f}", quality, *cells)


def peer_on_synthetic(obs, instrument):
    if not peer.AVAILABLE:
        return None
    speed, fit = peer.invert(obs[:PEER_PIXELS], instrument, NOISE, starts=1, iterations=30)
    return speed, f"{at_noise_level(obs[:PEER_PIXELS], fit):.1%}"


def synthetic_rows(name, instrument, methods):
    truth = atmospheres(PIXELS, SEED)
    obs, covered = observe(truth, instrument, seed=SEED), {}
    theirs = peer_on_synthetic(obs, instrument)
    for method in methods:
        speed, atm = rate(lambda method=method: sf.invert(obs, instrument, method, noise=NOISE, **EQUAL), PIXELS)
        quality = f"{at_noise_level(obs, sf.synthesize(atm)):.2%} at noise level"
        if method == "network":
            quality = f"{rms(atm.field_strength - truth.field_strength):.0f} G rms from the truth"
        compare(f"`{method}`, {name}, synthetic", speed, quality, theirs)
        covered[f"`{method}`, {name}"] = [coverage(atm, truth, name, truth.field_strength > 300) for name in COVERED]
    return covered


def full_model_coverage():
    truth, quiet = synthetic.partly_filled(20_000, SEED), synthetic.quiet_profile(synthetic.HINODE)
    obs, covered = observe(truth, synthetic.HINODE, seed=SEED, quiet=quiet), {}
    for method in ("refined", "network"):
        atm = sf.invert(obs, synthetic.HINODE, method, noise=NOISE, quiet_profile=quiet)
        among = (truth.field_strength > 300) & ((atm.status & sf.Status.WEAK_SIGNAL) == 0)
        covered[f"`{method}`, full, not flagged weak"] = [coverage(atm, truth, name, among) for name in COVERED]
    return covered


def real_plain_rows():
    obs, instrument, _, best = slits.real(REAL_DATA)

    def quality(fit):
        return f"{(mean_square(obs, fit, slits.REFERENCE_NOISE) < 1.02 * best).mean():.1%}"

    theirs = None
    if peer.AVAILABLE:
        speed, fit = peer.invert(obs, instrument, slits.REFERENCE_NOISE, starts=5, iterations=20)
        theirs = speed, quality(fit)
    many, options = xr.concat([obs] * 30, "pixel"), {"noise": slits.REFERENCE_NOISE, **EQUAL}
    speed, atm = rate(lambda: sf.invert(many, instrument, **options), len(many))
    atm = atm.isel(pixel=slice(len(obs)))
    compare("`refined`, plain, real slits", speed, f"{quality(sf.synthesize(atm))} within 2% of best χ²", theirs)
    miss = (sf.invert(obs, instrument, "network", **options) - atm).field_strength[-768:]
    return f"plain, sunspot slits: {rms(miss):.0f} G rms"


def best_of_many_starts(obs, atm, starts=30):
    """Each pixel's least reduced χ² from random starts, run to a tighter tolerance than the default."""
    instrument, rng = synthetic.HINODE, np.random.default_rng(SEED)
    problem = Problem(instrument, replace(read_settings(atm), weak_polarization=0), read_calibration(atm, instrument))
    block = screen(problem, obs.profiles.values, obs.noise.values[None, :, None])
    guess = problem.atmosphere.simplest.start(problem, block.estimates)
    count, best = len(block.profiles), np.inf
    for _ in range(starts):
        start = draw_broadly(rng, count)
        start[:, 1:3] = guess[:, 1:3] + rng.normal(0, 25, (count, 2))
        start[:, 7:9] = guess[:, 7:9]
        start[:, 10] = rng.normal(0, 2.5, count)
        best = np.minimum(best, fit_block(problem, block, start, Stopping(1e-2, 150, 0.005)).chi2)
    return best / (problem.noise_model.chi2 * (1 - 11 / problem.noise_model.points))


def real_full_rows():
    scan = sf.open_stokes(REAL_DATA / "hinode-sunspot").drop_sel(x=353).compute()
    obs = scan.stack(pixel=("x", "y"), create_index=False).transpose("pixel", ...)
    many = obs.isel(pixel=np.tile(np.arange(obs.sizes["pixel"]), 40))
    speed, _ = rate(lambda: sf.invert(many), many.sizes["pixel"])
    peak = np.sqrt((obs.profiles[:, 1:] ** 2).sum("stokes")).max("wavelength") / obs.profiles[:, 0, -5:].mean(
        "wavelength"
    )
    strong = obs.isel(pixel=peak.values > 0.02)
    atm = sf.invert(strong)
    share = float((atm.chi2 < 1.02 * best_of_many_starts(strong, atm)).mean())
    theirs = peer_on_synthetic(observe(atmospheres(PEER_PIXELS, SEED), BLURRED), BLURRED)
    compare("`refined`, full, sunspot slits", speed, f"{share:.1%} within 2% of a 30-start fit", theirs)
    found = sf.compare(
        sf.invert(strong, method="network"), atm, "field_strength", True, 5, {"field_strength": (0, 2500)}
    )
    found = found.squeeze()
    return (
        f"full, polarization over 2%: {found.rms:.0f} G rms, median {found.median_error:.0f} G; "
        f"in bins of 500 G, {found.bin_rms.values.round()}"
    )


def main():
    print(
        machine() + ("" if peer.AVAILABLE else "\nMilneEddington (pyMilne) is not importable, so there are no ratios.")
    )
    for name, instrument in (("112 points", SHARP), ("6 points", SIX_POINTS)):
        started = time.perf_counter()
        sf.train(instrument, fixed=PLAIN)
        print(f"Training for {name}: {time.perf_counter() - started:.0f} s")

    header("Work", "solarflow, px/s", "Quality", "pyMilne, px/s", "Its quality", "Ratio")
    covered = synthetic_rows("plain, 112 points", SHARP, ["refined", "least-squares", "network"])
    covered |= synthetic_rows("plain, 6 points", SIX_POINTS, ["refined"])
    misses = [real_plain_rows(), real_full_rows()] if REAL_DATA.is_dir() else [f"no real data at {REAL_DATA}"]
    truth = atmospheres(PIXELS, SEED)
    theirs = (peer.synthesize(as_rows(truth)[:20_000], SHARP), "") if peer.AVAILABLE else None
    compare("`synthesize`, 112 points", rate(lambda: sf.synthesize(truth, SHARP), PIXELS)[0], "", theirs)

    covered |= full_model_coverage()
    header("Truth within one error, B > 300 G", "Field", "Inclination", "Azimuth", "Velocity")
    for work, shares in covered.items():
        row(work, *(f"{share:.1%}" for share in shares))
    print("\nField strength, network alone against the fit:", *misses, sep="\n- ")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SOLARFLOW_CACHE"] = folder
        main()

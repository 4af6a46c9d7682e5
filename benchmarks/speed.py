"""One core's rate and quality through the Python interface, beside pyMilne's: python -m benchmarks.speed"""

import os
import tempfile
import time

import numpy as np
import xarray as xr

import solarflow as sf
from benchmarks import peer
from benchmarks.timing import REAL_DATA, header, machine, rate, row
from solarflow.atmospheres.milne_eddington.draws import draw_broadly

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


def default_model_coverage():
    truth = synthetic.partly_filled(20_000, SEED)
    obs, covered = observe(truth, synthetic.HINODE, seed=SEED), {}
    for method in ("refined", "network"):
        atm = sf.invert(obs, synthetic.HINODE, method, noise=NOISE)
        among = (truth.field_strength > 300) & ((atm.status & sf.Status.WEAK_SIGNAL) == 0)
        covered[f"`{method}`, default, not flagged weak"] = [coverage(atm, truth, name, among) for name in COVERED]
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
    """Each pixel's least reduced χ² from random starts."""
    rng, best, count = np.random.default_rng(SEED), np.inf, obs.sizes["pixel"]
    for _ in range(starts):
        start = synthetic.as_dataset(draw_broadly(rng, count))[["field_strength", "filling_factor", "doppler_width"]]
        start["quiet_shift"] = "pixel", rng.normal(0, 2.5, count)
        start["inclination"] = "pixel", (atm.inclination.values + rng.normal(0, 25, count)).clip(0, 180)
        best = np.minimum(best, sf.invert(obs, method="least-squares", start=start).chi2)
    return best


def real_default_row():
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
    compare("`refined`, default, sunspot slits", speed, f"{share:.1%} within 2% of a 30-start fit", theirs)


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
    miss = f"no real data at {REAL_DATA}"
    if REAL_DATA.is_dir():
        miss = real_plain_rows()
        real_default_row()
    truth = atmospheres(PIXELS, SEED)
    theirs = (peer.synthesize(as_rows(truth)[:20_000], SHARP), "") if peer.AVAILABLE else None
    compare("`synthesize`, 112 points", rate(lambda: sf.synthesize(truth, SHARP), PIXELS)[0], "", theirs)

    covered |= default_model_coverage()
    header("Truth within one error, B > 300 G", "Field", "Inclination", "Azimuth", "Velocity")
    for work, shares in covered.items():
        row(work, *(f"{share:.1%}" for share in shares))
    print(f"\nField strength, network alone against the fit: {miss}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SOLARFLOW_CACHE"] = folder
        main()

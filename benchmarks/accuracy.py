"""Flux, errors and networks against the truth and on real profiles: python -m benchmarks.accuracy"""

import mixed
import numpy as np
import xarray as xr
from mixed import BINS, FLUX, flux_ratio, within

import solarflow as sf
from benchmarks.timing import REAL_DATA, header, machine, row
from solarflow.operations.simulate import simulate_sunspot

from synthetic import HINODE, NOISE, atmospheres, coverage, observe

SEED, PIXELS = 2028, 1000
FIELD = ["field_strength", "inclination", "azimuth"]
EARLIER = {"atmosphere": "quiet-profile"}


def elements():
    """One scan from centre to limb, with some quiet Sun at the centre."""
    parts = {
        (mu, span): mixed.elements(PIXELS, span, mu, SEED + n) for mu in (1, 0.6, 0.3) for n, span in enumerate(BINS)
    }
    obs = xr.concat([*(obs for obs, _ in parts.values()), mixed.weak_fields(3 * PIXELS, 0, SEED)[0]], "pixel")
    results = sf.invert(obs, HINODE), sf.invert(obs, HINODE, **EARLIER)
    header("μ", "Filling factor", "Flux, dim / bright", "With a quiet profile", "Within two errors", "Error, G")
    for n, ((mu, span), (_, truth)) in enumerate(parts.items()):
        atm, earlier = (one.isel(pixel=slice(n * PIXELS, (n + 1) * PIXELS)) for one in results)
        bright = sf.continuum(atm) > sf.continuum(atm).median()
        ratios = (" / ".join(f"{flux_ratio(one, truth, m):.2f}" for m in (~bright, bright)) for one in (atm, earlier))
        covered = ", ".join(f"{within(atm, truth, name):.0%}" for name in FLUX)
        row(mu, span, *ratios, covered, f"{atm.los_flux_density_error.median():.1f}")


def weak_fields():
    header("Field that fills the pixel, G", "Flux", "Within two errors", "Error, G")
    for field in (10, 30, 100, 300):
        obs, truth = mixed.weak_fields(PIXELS, field, SEED)
        atm = sf.invert(obs, HINODE)
        covered = ", ".join(f"{within(atm, truth, name):.0%}" for name in FLUX)
        row(field, f"{flux_ratio(atm, truth):.2f}", covered, f"{atm.los_flux_density_error.median():.1f}")


def sums():
    header("Unsigned flux", "Before disambiguating", "After")
    for mu in (1, 0.6, 0.3):
        obs, truth = (one.isel(y=slice(160, None)).compute() for one in simulate_sunspot(192, SEED, mu=mu))
        atm, true = sf.invert(obs), sf.magnetic_flux(truth).unsigned
        found = (sf.magnetic_flux(one).unsigned / true for one in (atm, sf.disambiguate(atm)))
        row(f"Network and internetwork at μ = {mu}, of the truth's", *(f"{one:.3f}" for one in found))
    obs = simulate_sunspot(64)[0]
    empty = mixed.weak_fields(64 * 64, 0, SEED)[0].values.reshape(obs.profiles.shape)
    atm = sf.invert(obs.assign(profiles=(obs.profiles.dims, empty)))
    row(
        "No field, G", *(f"{one.unsigned / one.area:.2f}" for one in map(sf.magnetic_flux, (atm, sf.disambiguate(atm))))
    )


def errors():
    header("Truth within one error", "Field", "Inclination", "Azimuth")
    obs, truth = (one.compute() for one in simulate_sunspot(192, SEED))
    for name, scan in (("Simulated sunspot, distorted", obs), ("Undistorted", mixed.clean_twin(obs, truth))):
        row(name, *(f"{share:.1%}" for share in sf.compare(sf.invert(scan), truth, FIELD).coverage.values))
    truth = atmospheres(20_000, SEED)
    for name in ("hmi", "phi", "phi-blue"):
        atm = sf.invert(observe(truth, sf.Instrument.named(name), seed=SEED), name, "network", noise=NOISE)
        row(f"`network`, {name}", *(f"{coverage(atm, truth, one, truth.field_strength > 300):.1%}" for one in FIELD))


def real_network():
    misses = []
    for folder in ("hinode-sunspot", "hinode-quiet"):
        obs = sf.open_stokes(REAL_DATA / folder).compute()
        peak = np.sqrt((obs.profiles.isel(stokes=slice(1, 4)) ** 2).sum("stokes")).max("wavelength")
        apart = (sf.invert(obs, method="network") - sf.invert(obs)).assign(peak=peak)
        misses.append(apart[["field_strength", *FLUX, "peak"]].reset_coords(drop=True).to_dataframe())
    both = np.concatenate([one.values for one in misses])
    header("Shipped network against the fit, G rms", "Pixels", "Field", "Its median", "Flux density along", "Across")
    for low, high in ((0.02, 1), (0.02, 0.04), (0.04, 0.08), (0.08, 1)):
        miss = both[(both[:, 3] > low) & (both[:, 3] <= high), :3]
        rms = np.sqrt((miss**2).mean(axis=0)).round()
        row(f"Polarization {low:.0%} to {high:.0%}", len(miss), rms[0], np.median(abs(miss[:, 0])).round(), *rms[1:])


def the_paper_s_reference():
    """How well real profiles define the fit by which the paper's strategies are judged."""
    obs = sf.open_stokes(REAL_DATA / "hinode-sunspot").compute()
    bins, free = sf.resample(obs), {"method": "least-squares", "weak_polarization": 0}
    fit, equal = sf.invert(obs, method="least-squares", **EARLIER), {"noise": 1e-3, "weights": [1, 1, 1, 1]}
    others = {
        "The same fit, with equal weights": sf.invert(obs, **free, **equal),
        "The default model's fit": sf.invert(obs, method="least-squares"),
        "The same fit, of the 80 bins": sf.invert(bins, **free),
        "The same, with equal weights": sf.invert(bins, **free, **equal),
        "A projected network, on the 80 bins": sf.invert(bins, method="network", weak_polarization=0),
    }
    header("Against the fit with a quiet profile, G rms", "All", "In bins of 500 G")
    for name, atm in others.items():
        found = sf.compare(
            atm, fit, "field_strength", ~sf.flagged(fit, "weak_signal"), 5, {"field_strength": (0, 2500)}
        )
        row(name, f"{found.rms.item():.0f}", found.bin_rms.values[0].round())


def main():
    print(machine())
    real = (real_network, the_paper_s_reference) if REAL_DATA.is_dir() else ()
    for part in (elements, weak_fields, sums, errors, *real):
        part()


if __name__ == "__main__":
    main()

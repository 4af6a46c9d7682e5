"""Disambiguation, derived quantities and figures: python -m benchmarks.analysis [--size 4096] [--fields 40]"""

import argparse
import io
import resource
import tempfile

import fields
import numpy as np
import xarray as xr
from astropy.io import fits

import solarflow as sf
from benchmarks.timing import REAL_DATA, header, machine, rate, row


def agreement(found, truth):
    """The share of the pixels with a transverse field over 300 G that have the true azimuth."""
    right = np.cos(np.radians(found.azimuth_disambiguated - truth.azimuth_disambiguated)) > 0
    return float(right.where(sf.flux_density(truth).transverse_flux_density > 300).mean())


def orientations(field):
    """The eight turns and mirror images of a (3, y, x) vector map."""
    for _ in range(4):
        field = np.rot90([field[1], -field[0], field[2]], axes=(1, 2))
        yield field
        yield np.array([-field[0], field[1], field[2]])[:, :, ::-1]


def hmi():
    if not (folder := REAL_DATA / "hmi-sharp").is_dir():
        return print(f"No real data at {folder}.")
    west, south, radial = (fits.getdata(next(folder.glob(f"*.{name}.fits")), 1) for name in ("Bp", "Bt", "Br"))
    header("HMI's HARP 377", "Acute angle", "Minimum energy", "Seconds")
    cases = [
        (f"orientation {number}", fields.as_maps(field), {"disc_centre": True})
        for number, field in enumerate(orientations([west, -south, radial]))
    ]
    for name, truth, options in [*cases, ("with its pointing", sf.open_maps(folder).compute(), {})]:
        acute = sf.disambiguate(truth, weak_field=1e9, **options)
        speed, found = rate(lambda truth=truth, options=options: sf.disambiguate(truth, **options), 1, repeats=1)
        row(name, f"{agreement(acute, truth):.2%}", f"{agreement(found, truth):.2%}", f"{1 / speed:.1f}")


def analytic(count):
    header("Analytic field, 20° to 65° from disc centre", "Noise, G", "Acute angle", "Minimum energy", "Worst map")
    rng = np.random.default_rng(2009)
    for model in (fields.sheared_region, fields.force_free_arcades):
        for noise in (0, 50):
            scores = []
            for _ in range(count):
                angle, around = np.radians(rng.uniform((20, 0), (65, 360)))
                latitude = np.degrees(np.arcsin(np.sin(angle) * np.sin(around)))
                longitude = np.degrees(np.arctan2(np.sin(angle) * np.cos(around), np.cos(angle)))
                view = {
                    "pixels": int(rng.integers(64, 200)),
                    "roll": rng.uniform(0, 360),
                    "mirrored": rng.random() < 0.5,
                }
                truth = fields.observed(model, longitude, latitude, noise=noise, **view)
                scores.append([agreement(sf.disambiguate(truth, weak_field=weak), truth) for weak in (1e9, 0)])
            row(
                model.__name__,
                noise,
                *(f"{score:.2%}" for score in (*np.mean(scores, axis=0), np.min(scores, axis=0)[1])),
            )


def full_disc(size):
    """A patterned disc, made from a small one so that making it needs little memory."""
    small = fields.observed_sun(lambda place: 800 * np.sin(25 * place), (0, 0), 256, 7.8).astype(np.float32)
    scale, picks = 256 / size, np.arange(size) * 256 // size
    atm = small.isel(y=picks, x=picks).assign_coords(y=np.arange(size), x=np.arange(size))
    atm = atm.assign_coords(cd1_1=7.8 * scale, cd2_2=7.8 * scale, crpix1=size / 2 + 0.5, crpix2=size / 2 + 0.5).chunk(
        512
    )
    others = (
        "field_strength_error",
        "inclination_error",
        "azimuth_error",
        "los_velocity",
        "source_function",
        "source_gradient",
    )
    return atm.assign(dict.fromkeys(others, atm.field_strength / 200))


def large(size):
    header(f"{size} × {size} pixels, from a store", "Seconds", "Peak memory so far, GB")
    with tempfile.TemporaryDirectory() as folder:
        full_disc(size).to_zarr(folder, consolidated=False)
        atm = xr.open_zarr(folder, consolidated=False)
        work = {
            "plot_overview": lambda: sf.plot_overview(atm).savefig(io.BytesIO()),
            "plot_magnetogram": lambda: sf.plot_magnetogram(atm).savefig(io.BytesIO()),
            "magnetic_flux": lambda: sf.magnetic_flux(atm).compute(),
            "heliographic": lambda: sf.heliographic(atm).mean().compute(),
            "vertical_current": lambda: sf.vertical_current(atm).mean().compute(),
            "disambiguate": lambda: sf.disambiguate(atm).azimuth_confidence.mean().compute(),
        }
        for name, function in work.items():
            seconds = 1 / rate(function, 1, repeats=1)[0]
            row(name, f"{seconds:.1f}", f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096, help="pixels across the full disc")
    parser.add_argument("--fields", type=int, default=25, help="analytic maps in each row")
    arguments = parser.parse_args()
    print(machine())
    hmi()
    analytic(arguments.fields)
    large(arguments.size)

"""A simulated scan of a sunspot, with the truth to judge an inversion by."""

import dask
import dask.array as da
import numpy as np
import xarray as xr

from solarflow.atmospheres.milne_eddington.distortions import distorted_profiles
from solarflow.atmospheres.milne_eddington.forward import ForwardModel, forward_model
from solarflow.atmospheres.milne_eddington.parameters import FIELD, FILLING, N_PARAMETERS, NAMES
from solarflow.atmospheres.milne_eddington.sunspot import FIELD_OF_VIEW, sunspot_atmosphere
from solarflow.dataset import layout
from solarflow.dataset.calibration import read_calibration
from solarflow.dataset.tiling import tile_sizes
from solarflow.errors import SolarflowError
from solarflow.geometry.grid import Grid
from solarflow.geometry.observer import Observer, Pointing
from solarflow.io.pointing import pointing_entries
from solarflow.physics.flaws import add_noise
from solarflow.physics.instrument import SPECTROGRAPH_SAMPLES, Instrument
from solarflow.physics.synthesis import synthesize_profiles
from solarflow.reading.calibrating import Reference, calibrated_observation
from solarflow.variables import SPECTRAL_DIMS, map_attributes

MIN_SIZE, MAX_SIZE = 32, 4096
_SEVERITY, _SAMPLE_PIXELS = 0.5, 8192
_DATE = np.datetime64("2020-06-05T20:00")  # the Earth is then over the Sun's equator


def simulate_sunspot(
    size: int, seed: int = 0, instrument: Instrument | None = None, noise: float = 1e-3
) -> tuple[xr.Dataset, xr.Dataset]:
    """A lazy, calibrated observation of ``size × size`` distorted, noisy profiles, and its true maps.

    The instrument is Hinode SP unless one is given. The spot lies at disc centre.
    """
    if not MIN_SIZE <= size <= MAX_SIZE or seed < 0:
        raise SolarflowError(
            f"The size must be {MIN_SIZE} to {MAX_SIZE} and the seed not negative; got {size} and {seed}."
        )
    if not 0 <= noise <= 0.1:
        raise SolarflowError(f"The noise is a share of the continuum, from 0 to 0.1; got {noise}.")
    instrument = (instrument or Instrument.named("hinode-sp")).rising()
    atmosphere = sunspot_atmosphere(size, seed, instrument.stretch)
    rng = np.random.default_rng(seed)
    sampled = rng.permutation(atmosphere.reshape(-1, N_PARAMETERS))[:_SAMPLE_PIXELS]
    granules = sampled[(sampled[:, FIELD] < 100) & (sampled[:, FILLING] == 1)]
    model = forward_model(instrument, synthesize_profiles(forward_model(instrument), granules)[:, 0].mean(axis=0))

    samples = len(instrument.wavelength)
    # In whole columns, as a slit takes them. Each tile has a seed, so other tiles would give other noise.
    tile = tuple(tile_sizes({"y": size, "x": size}, 4 * samples, {"y": size}).values())
    # Made again on a worker, which is quicker than sending it there.
    lazy = da.from_delayed(
        dask.delayed(sunspot_atmosphere, pure=True)(size, seed, instrument.stretch), atmosphere.shape, np.float32
    )
    data = da.map_blocks(
        _observe_tile,
        lazy.rechunk((*tile, -1))[..., None, :],
        dask.delayed((instrument, model, noise), traverse=False, pure=True),
        seed,
        chunks=(*da.core.normalize_chunks(tile, (size, size)), 4, samples),
        meta=np.empty((0,) * 4, np.float32),
    )
    scale, middle = FIELD_OF_VIEW / size, (size + 1) / 2
    coords, sizes = pointing_entries(
        [Pointing(_DATE, Grid(0, 0, middle, middle, scale, 0, 0, scale), Observer.earth(_DATE))]
    )
    coords |= {axis: (axis, np.arange(size)) for axis in ("y", "x")}
    attrs = {"source": f"simulated sunspot, seed {seed}, noise {noise:g}", "positive_q": "+x", **sizes}
    counts = xr.DataArray(data, coords, ("y", "x", *SPECTRAL_DIMS))
    counts = counts if instrument.observed.all() else counts.isel(stokes=instrument.observed)
    reference = Reference(quiet_sun=samples >= SPECTROGRAPH_SAMPLES)
    obs = calibrated_observation(counts, _observe(rng, instrument, model, noise, sampled), instrument, reference, attrs)

    described = map_attributes("1")
    maps = {name: (("y", "x"), lazy[..., index], described[name]) for index, name in enumerate(NAMES)}
    truth = xr.Dataset(maps, coords, {**attrs, **layout.identity(layout.ATMOSPHERE, instrument)})
    # On the scales that the calibration chose, as an inversion's results are.
    truth["los_velocity"] -= read_calibration(obs, instrument).velocity_zero.mean()
    truth["source_function"] /= obs.attrs["continuum_level"]
    truth["source_gradient"] /= obs.attrs["continuum_level"]
    return obs, truth


def _observe_tile(
    atmosphere: np.ndarray, setup: tuple[Instrument, ForwardModel, float], seed: int, block_id: tuple[int, ...] = ()
) -> np.ndarray:
    profiles = _observe(np.random.default_rng([seed, 1, *block_id]), *setup, atmosphere.reshape(-1, N_PARAMETERS))
    return profiles.reshape(*atmosphere.shape[:2], *profiles.shape[1:])


def _observe(
    rng: np.random.Generator, instrument: Instrument, model: ForwardModel, noise: float, rows: np.ndarray
) -> np.ndarray:
    return add_noise(rng, distorted_profiles(rng, instrument, model, rows, np.full(len(rows), _SEVERITY)), noise)

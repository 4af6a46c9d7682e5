"""The Rice decoder, against astropy's."""

import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given, settings
from hypothesis import strategies as st

import solarflow as sf
from solarflow.io.fits_files import read_image
from solarflow.io.rice import RiceImage

SHAPE = (150, 170)
windows = st.tuples(*(st.lists(st.integers(0, n), min_size=2, max_size=2, unique=True).map(sorted) for n in SHAPE))


@settings(max_examples=60)
@given(
    window=windows,
    tile=st.sampled_from([(1, 170), (32, 50), (150, 170)]),
    dither=st.sampled_from([None, -1, 1, 2]),
    bits=st.integers(0, 31),
    seed=st.integers(1, 10_000),
)
def test_any_window_is_what_astropy_reads(window, tile, dither, bits, seed, tmp_path_factory):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("rice") / "image.fits"
    # Flat stretches, noise of any width, and spikes that take long runs of zeros.
    codes = rng.integers(-(2**bits), 2**bits, SHAPE) * (np.arange(170) > 40) * (rng.random(SHAPE) < 0.03 + seed % 2)
    if dither is None:
        hdu = fits.CompImageHDU(codes.astype("i4"), tile_shape=tile)
    else:
        values = np.where(rng.random(SHAPE) < 0.01, np.nan, 1e-3 * (codes % 2**20))
        options = {"quantize_level": -1e-3, "quantize_method": dither, "dither_seed": seed}
        hdu = fits.CompImageHDU(values, tile_shape=tile, **options)
    hdu.writeto(path)
    image, key = read_image(path)[0], tuple(slice(*ends) for ends in window)
    np.testing.assert_allclose(image.pieces([key], float)[0], fits.getdata(path)[key], rtol=1e-13, atol=1e-13)
    assert isinstance(image.stored, RiceImage) or dither == 2  # which astropy labels as another kind


def test_real_files(real_data):
    for path in (real_data / "dkist" / "l1.fits", *(real_data / "hmi-sharp").iterdir()):
        image, expected = read_image(path)[0], fits.getdata(path).squeeze()
        found = image.stored.window(*map(range, expected.shape))
        np.testing.assert_allclose(found * image.scale + image.zero, expected, rtol=1e-12)


def test_damaged_codes_are_named(tmp_path):
    fits.CompImageHDU(np.random.default_rng(0).integers(0, 999, SHAPE, "i4")).writeto(path := tmp_path / "bad.fits")
    data = bytearray(path.read_bytes())
    data[12000:14000] = bytes([0x50, 0, 0, 0, 0]) * 400
    path.write_bytes(data)
    with pytest.raises(sf.SolarflowError, match=r"bad\.fits is damaged"):
        read_image(path)[0][:, :]

import numpy as np
import pytest

import solarflow as sf
from solarflow.variables import CORRELATIONS

from synthetic import HINODE, NOISE, PLAIN, as_dataset, atmospheres, observe, quiet_profile


@pytest.mark.parametrize("inclination", [55, 140])
def test_correlations_are_those_of_repeated_fits(inclination):
    truth = as_dataset(np.tile([700, inclination, 30, 0.5, 30, 12, 0.2, 0.25, 0.75, 0.6, 0.8], (3000, 1)))
    quiet = quiet_profile(HINODE)
    atm = sf.invert(observe(truth, HINODE, quiet=quiet), HINODE, "least-squares", noise=NOISE, quiet_profile=quiet)
    scatter = [np.corrcoef(atm[a], atm[b])[0, 1] for a, b in CORRELATIONS.values()]
    assert max(np.abs(scatter)) > 0.5
    # A correlation of 3000 draws is itself uncertain by 0.02.
    np.testing.assert_allclose([atm[name].median() for name in CORRELATIONS], scatter, atol=0.06)


def test_held_parameters_correlate_with_nothing_and_bad_pixels_are_blank():
    obs = observe(atmospheres(50), HINODE)
    obs[0] = np.nan
    atm = sf.invert(obs.sel(stokes=["I", "V"]), HINODE, "least-squares", noise=NOISE, fixed=PLAIN)
    for name in CORRELATIONS:
        assert np.isnan(atm[name][0])
        assert atm[name][1:].any() == (name == "field_strength_inclination_correlation")

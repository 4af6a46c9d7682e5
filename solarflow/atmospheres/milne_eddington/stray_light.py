"""The area that an element fills, from its share of the light."""

import numpy as np

from solarflow.atmospheres.milne_eddington.parameters import FIELD, FILLING, GRADIENT, SOURCE
from solarflow.physics.ramps import ramp
from solarflow.variables import FLUX_CORRELATION, FLUX_DENSITIES

#: Over these shares of the light, or these strengths in G, a pixel comes to count as a spot's.
_SPOT_LIGHT, _SPOT_FIELD = (0.6, 0.85), (1800, 2200)
#: And likewise over these flux densities, below which none does.
_SPOT_FLUX = (300, 600)
#: The doubt in the brightness of the stray light, as a share of what it has over the pixel's own.
_DOUBT = 0.3


def in_spot(values: np.ndarray) -> np.ndarray:
    """From 0 to 1 for each (pixel, parameter) fit. It goes by the field, as lanes and the limb are dim too."""
    light, field = values[:, FILLING], values[:, FIELD]
    spot = np.maximum(ramp(light, *_SPOT_LIGHT), ramp(field, *_SPOT_FIELD))
    return np.asarray(spot * ramp(light * field, *_SPOT_FLUX))


def by_area(
    maps: dict[str, np.ndarray], values: np.ndarray, quiet_continuum: float, most: float
) -> dict[str, np.ndarray]:
    """The filling factor, up to `most`, and the flux densities of these fits, given those by the light.

    In a spot, the rest of the pixel is stray light from brighter surroundings.
    """
    light, own = values[:, FILLING], (values[:, SOURCE] + values[:, GRADIENT]) / np.float32(quiet_continuum)
    added = (1 - own).clip(min=0) * light**2 * in_spot(values)
    added /= own + added
    area = (light + (1 - light) * added).clip(max=most)
    doubt, (along, across) = _DOUBT * added * (1 - area) / area, FLUX_DENSITIES
    errors = {name: np.hypot(maps[f"{name}_error"], doubt * maps[name]) for name in (along, across, "filling_factor")}
    covariance = maps[FLUX_CORRELATION] * maps[f"{along}_error"] * maps[f"{across}_error"]
    return {
        **{name: maps[name] * (area / light) for name in FLUX_DENSITIES},
        **{f"{name}_error": error * (area / light) for name, error in errors.items()},
        FLUX_CORRELATION: (covariance + doubt**2 * maps[along] * maps[across]) / (errors[along] * errors[across]),
        "filling_factor": area,
        "quiet_contrast": np.divide(area * (1 - light), light * (1 - area), np.ones_like(area), where=area < 1),
    }

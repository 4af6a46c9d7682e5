"""The area that an element fills, from its share of the light."""

import numpy as np

from solarflow.atmospheres.milne_eddington.parameters import FIELD, FILLING, GRADIENT, SOURCE
from solarflow.physics.ramps import ramp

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


def area_filled(values: np.ndarray, quiet_continuum: float) -> tuple[np.ndarray, np.ndarray]:
    """The filling factor of each fit, and the share of itself by which this step may err.

    In a spot, the rest of the pixel is stray light from brighter surroundings.
    """
    light, own = values[:, FILLING], (values[:, SOURCE] + values[:, GRADIENT]) / np.float32(quiet_continuum)
    added = (1 - own).clip(min=0) * light**2 * in_spot(values)
    added /= own + added
    area = light + (1 - light) * added
    return area, _DOUBT * added * (1 - area) / area

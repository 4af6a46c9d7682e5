"""Each quantity's name, unit, bounds and order, and the status flags."""

import math
from dataclasses import dataclass
from enum import IntFlag
from itertools import combinations

from solarflow.errors import SolarflowError

STOKES = ("I", "Q", "U", "V")
SPEED_OF_LIGHT = 299_792.458  # km/s
#: Widths and distances in wavelength are quoted here, and scale in proportion for other lines.
REFERENCE_WAVELENGTH = 6302.0


@dataclass(frozen=True)
class Parameter:
    """One parameter of the model atmosphere.

    ``units`` is None for quantities in the units of the profiles. ``bounds`` are a fit's defaults;
    ``limits`` are what the model can represent at all.
    """

    name: str
    units: str | None
    long_name: str
    bounds: tuple[float, float]
    limits: tuple[float, float]


_INF = math.inf
PARAMETERS = (
    Parameter("field_strength", "G", "magnetic field strength", (0, 6000), (0, _INF)),
    Parameter("inclination", "deg", "field inclination to the line of sight", (0, 180), (0, 180)),
    Parameter("azimuth", "deg", "field azimuth, ambiguous by 180 degrees", (0, 180), (0, 180)),
    Parameter("los_velocity", "km/s", "line-of-sight velocity", (-20, 20), (-_INF, _INF)),
    Parameter("doppler_width", "mÅ", "Doppler width at the first line", (3, 120), (1, _INF)),
    Parameter("opacity_ratio", "1", "line-to-continuum opacity of the first line", (0.2, 1000), (0, _INF)),
    Parameter("damping", "1", "damping, in Doppler widths", (0, 10), (0, 100)),
    Parameter("source_function", None, "source function at the surface", (0, _INF), (-_INF, _INF)),
    Parameter("source_gradient", None, "source function gradient times mu", (0, _INF), (-_INF, _INF)),
    Parameter("filling_factor", "1", "magnetic filling factor", (0.02, 1), (0, 1)),
    Parameter("quiet_shift", "km/s", "shift of the non-magnetic profile", (-10, 10), (-20, 20)),
)
NAMES = tuple(parameter.name for parameter in PARAMETERS)
N_PARAMETERS = len(PARAMETERS)
FIELD, INCLINATION, AZIMUTH, VELOCITY, WIDTH, OPACITY, DAMPING, SOURCE, GRADIENT, FILLING, SHIFT = range(11)
#: The parameters of the magnetic element come first; they make the plain model.
N_PLAIN = FILLING
#: Values at which the last two parameters have no effect.
PLAIN_MODEL = {"filling_factor": 1.0, "quiet_shift": 0.0}
#: The pairs of parameters whose errors' correlation a fit reports, and the names of those maps.
CORRELATED = tuple(combinations((FIELD, INCLINATION, AZIMUTH, FILLING), 2))
CORRELATIONS = tuple(f"{NAMES[a]}_{NAMES[b]}_correlation" for a, b in CORRELATED)
N_CORRELATIONS = len(CORRELATED)


class Status(IntFlag):
    """Bits of the ``status`` map. Zero is a good fit."""

    NOT_PROCESSED = 1
    BAD_INPUT = 2
    WEAK_SIGNAL = 4
    NOT_CONVERGED = 8
    AT_BOUND = 16
    NO_QUIET_SUN = 32
    OUT_OF_TRAINING = 64
    AZIMUTH_UNCONSTRAINED = 128


def parameter_index(name: str) -> int:
    """Position of a parameter in every parameter array."""
    if name not in NAMES:
        raise SolarflowError(f"Unknown parameter {name!r}. The parameters are {', '.join(NAMES)}.")
    return NAMES.index(name)

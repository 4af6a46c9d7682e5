"""What is to be fitted: the instrument, weights, constraints and calibration."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from solarflow.errors import SolarflowError
from solarflow.fitting.step import Constraints
from solarflow.fitting.uncertainty import NoiseModel
from solarflow.physics.forward import ForwardModel
from solarflow.physics.instrument import Instrument
from solarflow.physics.synthesis import forward_model
from solarflow.physics.units import to_array
from solarflow.variables import (
    AZIMUTH,
    FIELD,
    FILLING,
    GRADIENT,
    INCLINATION,
    N_PARAMETERS,
    N_PLAIN,
    NAMES,
    PARAMETERS,
    PLAIN_MODEL,
    SOURCE,
    STOKES,
    WIDTH,
    parameter_index,
)

#: The model fits I worst, as I feels the temperature structure that the model lacks. These hold where
#: all four have the same noise; see `Problem.for_noise`.
DEFAULT_WEIGHTS = (0.2, 1.0, 1.0, 1.0)
#: Peak polarization, as a share of the continuum, below which the filling factor is held at 1.
WEAK_POLARIZATION = 0.018


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything about a fit that is the same for all pixels. The wavelengths must be rising."""

    instrument: Instrument
    weights: np.ndarray
    fixed: Mapping[str, float]
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    weak_polarization: float = WEAK_POLARIZATION
    quiet_profile: np.ndarray | None = None
    velocity_zero: np.ndarray | float = 0.0
    #: The quiet-Sun continuum, against which a pixel is judged to be off the limb.
    continuum: float = 0.0
    #: Whether `weights` are the defaults, which `for_noise` adapts.
    default_weights: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.weak_polarization <= 1:
            raise SolarflowError(
                f"weak_polarization is a share of the continuum, from 0 to 1; got {self.weak_polarization}."
            )
        unknowns = N_PARAMETERS - len(self.fixed)
        if not 0 < unknowns < self.noise_model.points:
            raise SolarflowError(
                f"There are {self.noise_model.points:.0f} data points per pixel for {unknowns} free parameters. "
                "A fit needs at least one free parameter, and more points than parameters."
            )

    def for_noise(self, noise: np.ndarray) -> "Problem":
        """With the default weight of I suited to the noise of each Stokes parameter.

        A residual in I is to count a fifth of an equal one in Q, U or V. Where I is noisier, as Hinode's
        is after compression, its noise has done some or all of that already.
        """
        polarized = noise[1:][self.used[1:]]
        if not self.default_weights or not len(polarized) or not np.isfinite([noise[0], *polarized]).all():
            return self
        weight = np.clip(DEFAULT_WEIGHTS[0] * noise[0] / polarized.mean(), DEFAULT_WEIGHTS[0], 1)
        return replace(self, weights=np.array([weight, *self.weights[1:]]))

    def require_quiet_profile(self) -> None:
        """Refuse a filling factor that must be below 1 if there is nothing to fill the rest with."""
        if self.two_components and not self.may_hold_filling and self.quiet_profile is None:
            raise SolarflowError(
                "A filling factor below 1 needs a quiet profile, and the observation has no weakly polarized "
                "pixels to take one from. Pass quiet_profile."
            )

    @property
    def used(self) -> np.ndarray:
        """Which Stokes parameters count."""
        return self.weights > 0

    @property
    def two_components(self) -> bool:
        """Whether the model mixes in a quiet profile."""
        return self.fixed.get("filling_factor") != 1

    @property
    def may_hold_filling(self) -> bool:
        """Whether the filling factor is free, and may be held at 1 where it cannot be measured."""
        return "filling_factor" not in self.fixed and self.ranges[1, FILLING] == 1

    @cached_property
    def ranges(self) -> np.ndarray:
        """(2, parameter): the bounds, whether or not a parameter is fixed."""
        ranges = np.array([parameter.bounds for parameter in PARAMETERS], float)
        ranges[WIDTH] *= self.instrument.stretch
        for name, pair in self.bounds.items():
            ranges[parameter_index(name)] = pair
        return ranges.T

    def constraints(self, plain: bool) -> Constraints:
        """The constraints as asked for or, if `plain`, with the filling factor held at 1."""
        low, high = self.ranges.astype(np.float32, order="C")
        for name, value in {**(PLAIN_MODEL if plain else {}), **self.fixed}.items():
            low[NAMES.index(name)] = high[NAMES.index(name)] = value
        floor, ceiling = low.copy(), high.copy()
        for angle in (INCLINATION, AZIMUTH):
            if high[angle] - low[angle] == 180:
                floor[angle], ceiling[angle] = -np.inf, np.inf
        if np.isinf(floor[[INCLINATION, AZIMUTH]]).all() and low[FIELD] == 0 < high[FIELD]:
            floor[FIELD] = -np.inf
        return Constraints(low, high, floor, ceiling, N_PLAIN if plain else N_PARAMETERS)

    @cached_property
    def quiet_continuum(self) -> float:
        """The continuum of the quiet profile, or NaN without one."""
        if self.quiet_profile is None:
            return np.nan
        return float(self.quiet_profile[self.instrument.continuum_samples].mean())

    def forward_model(self, plain: bool) -> ForwardModel:
        """The forward model, without the cost of the quiet profile if `plain`."""
        return self._forward._replace(quiet=self._forward.quiet[:0]) if plain else self._forward

    @cached_property
    def _forward(self) -> ForwardModel:
        return forward_model(self.instrument, self.quiet_profile, self.velocity_zero)

    @cached_property
    def noise_model(self) -> NoiseModel:
        """The statistics of weighted residuals."""
        samples, variance = float((~self.instrument.mask).sum()), self.weights**2
        # That of a uniform distribution between the bounds; for the source function, one continuum.
        ignorance = (self.ranges[1] - self.ranges[0]) / np.sqrt(12)
        ignorance[[SOURCE, GRADIENT]] = 1
        return NoiseModel(
            variance=variance.astype(np.float32),
            samples=samples,
            points=samples * int(self.used.sum()),
            chi2=samples * float(variance.sum()),
            ignorance=ignorance.astype(np.float32),
        )


def checked_weights(given: Any) -> np.ndarray:
    """Four weights, the largest 1: only their ratios matter."""
    weights = to_array(DEFAULT_WEIGHTS if given is None else given, "1", "The weights")
    if weights.shape != (4,) or not np.isfinite(weights).all() or weights.min() < 0 or weights.max() == 0:
        raise SolarflowError(
            f"weights must be four finite numbers for {', '.join(STOKES)}, none negative and "
            f"not all zero; got {weights.tolist()}."
        )
    return weights / weights.max()


def checked_bounds(given: Mapping[str, Any], fixed: Mapping[str, float]) -> dict[str, tuple[float, float]]:
    """Bounds as bare numbers."""
    bounds = {}
    for name, pair in given.items():
        index = parameter_index(name)
        least, most = PARAMETERS[index].limits
        values = to_array(pair, PARAMETERS[index].units or "1", f"The bounds of {name}")
        if values.shape != (2,) or not least <= values[0] < values[1] <= most:
            raise SolarflowError(
                f"The bounds of {name} must be a rising pair within {least} to {most}; got {values.tolist()}."
            )
        if index not in (SOURCE, GRADIENT) and not np.isfinite(values).all():
            raise SolarflowError(f"The bounds of {name} must be finite; got {values.tolist()}.")
        if name == "filling_factor" and values[0] == 0:
            values[0] = min(1e-3, values[1] / 2)  # at zero there is no magnetic element to fit
        if not values[0] <= fixed.get(name, values[0]) <= values[1]:
            raise SolarflowError(f"{name} is fixed at {fixed[name]:g}, outside its bounds {values.tolist()}.")
        bounds[name] = (float(values[0]), float(values[1]))
    return bounds

"""What networks for the default atmosphere are trained on, and in which terms they answer."""

from dataclasses import replace

import numpy as np

from solarflow.atmospheres.milne_eddington.distortions import distorted_profiles, with_gradients
from solarflow.atmospheres.milne_eddington.draws import draw_quiet_sun, long_tailed
from solarflow.atmospheres.milne_eddington.flux_densities import flux_densities, linear_errors
from solarflow.atmospheres.milne_eddington.forward import forward_model
from solarflow.atmospheres.milne_eddington.models import PlainMilneEddington, QuietProfileMilneEddington
from solarflow.atmospheres.milne_eddington.parameters import (
    BROADENING,
    FIELD,
    FILLING,
    GRADIENT,
    N_PARAMETERS,
    RATIO,
    SHIFT,
    SOURCE,
    WIDTH,
)
from solarflow.atmospheres.milne_eddington.prior import Prior
from solarflow.atmospheres.milne_eddington.training import MilneEddingtonTraining, half_turn, real_conditions
from solarflow.atmospheres.milne_eddington.unresolved import OWN_VELOCITY
from solarflow.fitting.atmosphere import Atmosphere
from solarflow.fitting.levenberg_marquardt import Fits
from solarflow.fitting.problem import Problem
from solarflow.fitting.screening import Block
from solarflow.fitting.settings import Settings
from solarflow.fitting.training import RestFrame
from solarflow.physics.ramps import ramp
from solarflow.physics.synthesis import synthesize_profiles

#: The share of the scans that are fitted with the plain model, which a network then serves too.
_PLAIN_SHARE = 0.1
#: The share of the pixels outside umbrae whose lobes are unlike.
_GRADIENT_SHARE = 0.75


class UnresolvedTraining(MilneEddingtonTraining):
    """The flux densities are targets, and have errors, of their own: strength and filling factor do not fix them."""

    def __init__(self, atmosphere: Atmosphere) -> None:
        super().__init__(atmosphere)
        ratio = [0.5] * (len(atmosphere.names) - RATIO)
        self.importance = np.array([4, 4, 3, 3, 1.5, 1.5, 0.8, 0.7, 0.4, 0.4, 2, 2, 0.5, 0.4, *ratio], np.float32)
        self.usual_errors = np.array([*self.usual_errors, 0.1, *ratio, 10, 20], np.float32)

    def also_serves(self, own: Settings, method: str) -> list[Atmosphere]:
        if "filling_factor" in own.fixed or "line_ratio" in own.atmosphere.by_name:
            return []
        return [PlainMilneEddington(), *[QuietProfileMilneEddington()] * (method == "refined")]

    def context(self, problem: Problem) -> list[float]:
        return [float(problem.atmosphere == PlainMilneEddington())]

    def simulate(
        self, rng: np.random.Generator, problem: Problem, prior: Prior, count: int, distorted: bool
    ) -> tuple[Problem, np.ndarray, np.ndarray]:
        instrument, settings, truth = problem.instrument, problem.settings, self._draw(rng, prior, count, problem)
        light = truth[:, FILLING].copy()
        if self.also_serves(settings, "network") and rng.random() < _PLAIN_SHARE:
            settings = Settings.of(instrument, PlainMilneEddington(), weights=settings.weights, fixed=settings.fixed)
            truth[:, SHIFT], truth[:, BROADENING] = 0, 1
        for name, value in settings.fixed.items():
            truth[:, self.atmosphere.places[name]] = value
        if not distorted:
            profiles = synthesize_profiles(problem.kernels[self.atmosphere], truth)
            return replace(problem, settings=settings), profiles, truth
        # A fit that holds the filling factor, too, meets unresolved fields on the Sun.
        truth[:, FILLING] = np.where(rng.random(count) < 0.5, light, truth[:, FILLING])
        truth[:, BROADENING] *= rng.lognormal(0, 0.25, count)
        truth[:, WIDTH] *= rng.lognormal(0.05, 0.15, count)
        actual, zero, gain = real_conditions(rng, problem)
        model = self.atmosphere.kernel(actual, None, zero)
        profiles = distorted_profiles(rng, instrument, model, truth, rng.uniform(0.2, 2.2, count))
        sloped = (rng.random(count) < _GRADIENT_SHARE) & (truth[:, SOURCE] + truth[:, GRADIENT] > 0.5)
        profiles[sloped] = with_gradients(rng, instrument, model, truth[sloped], profiles[sloped])
        # In a spot, much of the rest is light from the granulation around it.
        granulation = synthesize_profiles(forward_model(actual, None, zero), draw_quiet_sun(rng, 8, instrument.stretch))
        dark = (1 - truth[:, SOURCE] - truth[:, GRADIENT]).clip(min=0)
        stray = (0.05 * dark * rng.random(count) ** 2).astype(np.float32)
        profiles[:, 0] += stray[:, None] * granulation[:, 0].mean(axis=0)
        return replace(problem, settings=settings), gain * profiles, truth

    def _draw(self, rng: np.random.Generator, prior: Prior, count: int, problem: Problem) -> np.ndarray:
        """The prior's, and as many faint elements and weak fields as the quiet Sun needs."""
        truth = self.atmosphere.completed(prior.draw(rng, count, problem.instrument.stretch))
        bright = truth[:, SOURCE] + truth[:, GRADIENT] > 0.8
        redrawn = bright & (rng.random(count) < 0.6 * prior.widening)
        truth[redrawn, FIELD] = field = rng.uniform(100, 1800, redrawn.sum())
        truth[redrawn, FILLING] = (np.exp(rng.normal(np.log(90), 1.0, len(field))) / field).clip(0.004, 1)
        truth[:, FIELD] *= np.where(bright & (truth[:, FIELD] < 100), rng.random(count), 1)
        truth[:, SHIFT], truth[:, BROADENING] = long_tailed(rng, 1.0, count), rng.lognormal(0, 0.15, count)
        truth[:, RATIO:] = rng.lognormal(0, 0.5, truth[:, RATIO:].shape)
        return truth

    def encode(self, values: np.ndarray, frame: RestFrame, has_azimuth: bool) -> np.ndarray:
        field, inclination, azimuth, velocity, width, opacity, damping, source, gradient, light, shift = values.T[
            :N_PARAMETERS
        ]
        root, gamma = np.sqrt(light * field / 1000), np.radians(inclination)
        turn, across = np.radians(2 * (azimuth - frame.azimuth)), root * np.sin(gamma)
        columns = [
            np.sqrt(field / 1000),
            root,
            root * np.cos(gamma) * frame.polarity,
            across,
            across * np.cos(turn) * has_azimuth,
            across * np.sin(turn) * frame.polarity * has_azimuth,
            velocity + _to_mean(field, light, shift) - frame.velocity,
            np.log(width / 30),
            np.log((opacity + 0.1) / 20),
            np.log(damping + 0.1) + 1,
            source / frame.continuum - 0.25,
            gradient / frame.continuum - 0.5,
            shift / 2,
            *(2 * np.log(values.T[BROADENING:])),
        ]
        return np.stack(columns, axis=1).astype(np.float32)

    def decode(self, targets: np.ndarray, frame: RestFrame) -> np.ndarray:
        strength, root, along, across, cos, sin, velocity, width, opacity, damping, source, gradient, shift, *ratios = (
            targets.T
        )
        density = 1000 * root.clip(min=0.01) ** 2
        field = np.maximum(1000 * strength.clip(min=0.03) ** 2, density)
        parameters = [
            field,
            np.degrees(np.arctan2(abs(across), along * frame.polarity)),
            half_turn(frame.azimuth + np.degrees(np.arctan2(sin * frame.polarity, cos)) / 2),
            velocity + frame.velocity - _to_mean(field, density / field, 2 * shift),
            30 * np.exp(width),
            20 * np.exp(opacity) - 0.1,
            np.exp(damping - 1) - 0.1,
            (source + 0.25) * frame.continuum,
            (gradient + 0.5) * frame.continuum,
            density / field,
            2 * shift,
            *(np.exp(ratio / 2) for ratio in ratios),
        ]
        return np.array(parameters).T

    def outcomes(self, values: np.ndarray) -> np.ndarray:
        return np.column_stack([values, *flux_densities(values)])

    def outcome_errors(self, fits: Fits) -> np.ndarray:
        of_flux = (
            fits.summary if fits.summary.shape[1] else linear_errors(fits.parameters, fits.errors, fits.correlations)
        )
        held = np.zeros((len(of_flux), len(self.atmosphere.names) - fits.errors.shape[1]), np.float32)
        return np.column_stack([fits.errors, held, of_flux[:, :2]])

    def summary(self, errors: np.ndarray) -> np.ndarray:
        return np.pad(errors[:, -2:], ((0, 0), (0, 1)))

    def emphasis(self, block: Block) -> np.ndarray:
        """Strength and filling factor are hardest to tell apart at a few percent of polarization."""
        polarization = block.estimates.peak / block.estimates.continuum
        return np.interp(polarization, [0.005, 0.015, 0.05, 0.15], [0.45, 2, 2, 0.85])


def _to_mean(field: np.ndarray, light: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """What takes a fit's velocity to the mean of the light, which the rest frame follows."""
    return np.asarray(ramp(light * field, *OWN_VELOCITY) * (1 - light) * shift)

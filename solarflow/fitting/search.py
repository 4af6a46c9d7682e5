"""The least-squares fit of a block of pixels: one descent each, and more where it is in doubt."""

import numpy as np

from solarflow.fitting.atmosphere import Atmosphere
from solarflow.fitting.estimates import Estimates
from solarflow.fitting.levenberg_marquardt import Fits, Rules, Stopping, descend
from solarflow.fitting.problem import Problem
from solarflow.fitting.screening import Block

# The tolerance leaves a parameter within √0.05 of its error from the minimum, and usually far nearer.
FROM_NETWORK = Stopping(damping=1e-4, iterations=80, tolerance=0.05)
FROM_GUESS = FROM_NETWORK._replace(damping=3e-3)
_RESTART = FROM_GUESS._replace(optimism=1.5)
_CHALLENGE = FROM_GUESS._replace(optimism=1.08)
#: A residual above this share of the signal is more than solar asymmetries explain.
_MISFIT = 0.25
#: A second descent into the same minimum is not worth finishing.
_MARGIN = 0.995
#: A descent from a sound start takes fewer iterations than this, for each free parameter.
_PATIENCE = 1.2


def fit_block(
    problem: Problem,
    block: Block,
    start: np.ndarray | None = None,
    stopping: Stopping | None = None,
    distrusted: np.ndarray | None = None,
) -> Fits:
    """Fit every usable pixel, from (pixel, parameter) `start` or classically.

    Given `stopping`, there is one such descent and no restart. Pixels whose start is `distrusted` are
    started classically as well.
    """
    atmosphere = problem.atmosphere
    fits = Fits.blank(len(block.profiles), len(atmosphere.names), len(atmosphere.pairs))
    for form, chosen in ((atmosphere.simplest, block.simple), (atmosphere, ~block.simple)):
        pixels = np.flatnonzero(block.usable & chosen)
        if not len(pixels):
            continue
        search = _Search(problem, block, form, fits)
        if start is None:
            search.attempt(pixels, search.classical(pixels), stopping or FROM_GUESS)
        else:
            search.attempt(pixels, start[pixels], stopping or FROM_NETWORK)
        if stopping is None:
            if start is not None:
                search.second_opinion(pixels, False if distrusted is None else distrusted[pixels])
            search.restart(pixels)
            search.challenge(pixels)
    return fits


class _Search:
    """Descents with one form of the atmosphere, of which each pixel keeps the best."""

    def __init__(self, problem: Problem, block: Block, form: Atmosphere, fits: Fits) -> None:
        self.problem, self.block, self.form, self.fits = problem, block, form, fits
        self.limits = problem.constraints[form]
        variance = problem.noise_model.variance
        self.noise_level = problem.noise_model.chi2 + 3 * np.sqrt(2 * problem.noise_model.samples * variance @ variance)

    def attempt(self, pixels: np.ndarray, start: np.ndarray, stopping: Stopping) -> None:
        problem, block, fits = self.problem, self.block, self.fits
        rival = np.where(fits.converged[pixels], _MARGIN * fits.chi2[pixels], np.inf)
        rules = Rules(self.limits, problem.prior(self.form), problem.noise_model, stopping)
        found = descend(problem.kernels[self.form], rules, block.profiles, block.weight, pixels, start, rival)
        better = found.chi2 < np.minimum(rival, fits.chi2[pixels])
        found.iterations[:] += fits.iterations[pixels]
        fits.iterations[pixels] = found.iterations
        for kept, new in zip(fits, found, strict=True):
            kept[pixels[better]] = new[better]

    def classical(self, pixels: np.ndarray) -> np.ndarray:
        return self.form.start(self.problem, self._estimates(pixels))

    def second_opinion(self, pixels: np.ndarray, distrusted: np.ndarray | bool) -> None:
        """Start classically too where the network's start was evidently far off, and the fit is above the noise."""
        slow = self.fits.iterations[pixels] > _PATIENCE * self.limits.size
        pixels = pixels[(slow | distrusted) & (self.fits.chi2[pixels] > self.noise_level) | self._in_doubt(pixels)]
        self.attempt(pixels, self.classical(pixels), _RESTART)

    def restart(self, pixels: np.ndarray) -> None:
        """Start afresh where the fit has not converged, or is worse than the model's own faults explain."""
        pixels = pixels[self._in_doubt(pixels)]
        doubted = np.ones(len(pixels), bool)
        for start in self.form.alternatives(self.classical(pixels)):
            if not doubted.any():
                return
            self.attempt(pixels[doubted], start[doubted], _RESTART)
            doubted = self._in_doubt(pixels)

    def challenge(self, pixels: np.ndarray) -> None:
        """Probe the known rival minima of fits that are above the noise."""
        pixels = pixels[(self.fits.chi2[pixels] > self.noise_level) & np.isfinite(self.fits.chi2[pixels])]
        for rows, start in self.form.rivals(self.problem, self._estimates(pixels), self.fits.parameters[pixels]):
            self.attempt(pixels[rows], start, _CHALLENGE)

    def _in_doubt(self, pixels: np.ndarray) -> np.ndarray:
        found, (variance, samples) = self.block.estimates, self.problem.noise_model[:2]
        noise = self.block.noise[:, pixels] if self.block.noise.shape[1] > 1 else self.block.noise
        # The signal in I is the lines' depth, about a tenth of the continuum in the rms.
        signal = variance[0] * samples * (0.1 * found.continuum[pixels] / noise[0]) ** 2
        signal += variance[1:].max() * found.power[pixels] / noise[1] ** 2
        allowed = self.noise_level + _MISFIT**2 * signal
        return ~self.fits.converged[pixels] | (self.fits.chi2[pixels] > allowed)

    def _estimates(self, pixels: np.ndarray) -> Estimates:
        return Estimates(*(column[pixels] for column in self.block.estimates))

"""The coordinates in which the data's and the prior's precisions are both diagonal."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from solarflow.errors import SolarflowError
from solarflow.turchin import evidence
from solarflow.turchin.penalty import Penalty, require_constrained

#: α is at its limit where the prior outweighs the data by this factor in every penalised mode.
LIMIT = 1e6
#: Gains below the first are rounding errors, and those below the second have few correct digits.
_UNSEEN, _DOUBTFUL = 1e-14, 1e-11


class Filtered(NamedTuple):
    """The posterior of many spectra, mode by mode."""

    mean: np.ndarray
    variance: np.ndarray
    chi2: np.ndarray
    cost: np.ndarray  # −2 ln Z, but for the noise's norm


class Modes:
    """The generalised singular value decomposition of a whitened kernel A and the root of Ω.

    With X = `vectors`, XᵀAᵀAX = diag(gain²) and XᵀΩX = diag(floor), and ``f @ projection`` is the data
    d of each mode. The `seen` modes that both data and prior weigh come first, with γ = gain² / floor.
    """

    def __init__(self, design: np.ndarray, penalty: Penalty, limit: float = LIMIT) -> None:
        null_space = penalty.spaces[1]
        require_constrained(design, null_space)
        points, free = len(design), null_space.shape[1]
        # Brought to one magnitude, so that nothing depends on the units of either.
        balance = _typical_row(design) / _typical_row(penalty.root)
        q, r = np.linalg.qr(np.vstack([design, balance * penalty.root]))
        rotation = _cosine_sine(q[:points], q[points:])
        gain, sine = np.linalg.norm(q[:points] @ rotation, axis=0), np.linalg.norm(q[points:] @ rotation, axis=0)
        sine[:free], gain[gain < _UNSEEN], gain[points:] = 0, 0, 0
        order = np.argsort((sine == 0) + 2 * (gain == 0), kind="stable")
        rotation, self.gain, self.floor = rotation[:, order], gain[order], (sine[order] / balance) ** 2

        self.design, self.measured = design, int(np.count_nonzero(self.gain))
        self.seen = self.measured - free
        self.vectors = solve_triangular(r, rotation)
        # Dividing by a small gain would leave its column of the projection far from orthogonal to the rest.
        by_gain = np.argsort(-self.gain[: self.measured], kind="stable")
        columns, triangle = np.linalg.qr(q[:points] @ rotation[:, by_gain])
        self.projection = (columns * np.sign(np.diag(triangle)))[:, np.argsort(by_gain)]
        self.gamma = self.gain[: self.seen] ** 2 / self.floor[: self.seen]
        flat = null_space.T @ self.vectors[:, self.seen : self.measured]
        self._offset = -2 * np.linalg.slogdet(flat)[1] - free * np.log(2 * np.pi)

        ends = np.log([self.gamma.min() / 20, self.gamma.max() * limit] if self.seen else [balance**2] * 2)
        self.grid = np.arange(ends[1], ends[0] - evidence.STEP, -evidence.STEP)[::-1].copy()
        lost, self._occam = self._terms(self.grid)
        self._lost = lost.astype(np.float32)

    def best_alpha(self, data: np.ndarray) -> np.ndarray:
        """The α of greatest evidence for each row of (spectrum, mode) `data`."""
        power = np.square(data[:, : self.seen])
        costs = power.astype(np.float32) @ self._lost  # only to find where the minima are
        costs += self._occam.astype(np.float32)
        return np.exp(evidence.best_log_alpha(self.gamma, power, costs, self.grid))

    def at_limit(self, alpha: np.ndarray) -> np.ndarray:
        """Whether α is endless, or so small that the solution rests on the rounding errors of K."""
        lowest = self.gamma[self.gain[: self.seen] < _DOUBTFUL].max(initial=0)
        return (alpha > np.exp(self.grid[-1] - 1e-3)) | (alpha < lowest)

    def costs(self, data: np.ndarray, log_alpha: np.ndarray) -> np.ndarray:
        """−2 ln Z of one spectrum, but for a constant."""
        lost, occam = self._terms(log_alpha)
        return data[: self.seen] ** 2 @ lost + occam

    def filter(self, whitened: np.ndarray, data: np.ndarray, alpha: np.ndarray) -> Filtered:
        """The posterior in the `measured` modes. It overwrites `data`, which is ``whitened @ projection``."""
        if (alpha == 0).any() and self.measured < len(self.gain):
            raise SolarflowError(
                f"alpha = 0 is plain least squares, but the data fix only {self.measured} of {len(self.gain)} "
                "combinations of the coefficients; the rest is unconstrained."
            )
        unfitted = 0.0
        if len(self.projection) > self.measured:
            rest = whitened - data @ self.projection.T
            unfitted = np.einsum("ij,ij->i", rest, rest)
        variance = np.empty_like(data)
        gain, floor = self.gain[: self.measured], self.floor[: self.measured]
        chi2, cost = evidence.shrink(self.gamma, gain, floor, data, alpha, variance)
        return Filtered(data, variance, chi2 + unfitted, cost + unfitted + self._offset)

    def _terms(self, log_alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ratio = self.gamma[:, None] / np.exp(log_alpha)
        return 1 / (1 + ratio), np.log1p(ratio).sum(axis=0)


def _typical_row(matrix: np.ndarray) -> float:
    norms = np.linalg.norm(matrix, axis=1)
    if not norms.any():
        raise SolarflowError("K is zero at every measured point: the data leave φ unconstrained.")
    return float(np.median(norms[norms > 0]))


def _cosine_sine(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """The rotation that makes the columns of both blocks of an orthonormal matrix orthogonal, by falling cosine."""
    _, cosine, rows = np.linalg.svd(top, full_matrices=len(top) < top.shape[1])
    rotation, near_one = rows.T.copy(), np.count_nonzero(cosine > np.sqrt(0.5))
    if near_one:  # cosines that differ from 1 by less than rounding are told apart by their sines
        rotation[:, :near_one] = rotation[:, :near_one] @ np.linalg.svd(bottom @ rotation[:, :near_one])[2][::-1].T
    return rotation

"""The two worked examples of the method's authors, and their Troitsk spectrum."""

import numpy as np
from scipy.stats import norm

from solarflow import turchin


class Example:
    """Two Gaussians seen through a kernel at 50 points, with errors of 5% + 0.01."""

    def __init__(self, name):
        self.kernel = turchin.Kernel(name, 1 if name == "gaussian" else None)
        self.end, self.first = (6, norm(1, 0.3)) if name == "gaussian" else (5, norm(2, 0.4))
        self.y, self.x = np.linspace(0, self.end, 50), np.linspace(0, self.end, 100)
        fine = np.linspace(0, self.end, 49 * 400 + 1)
        middles = (fine[1:] + fine[:-1]) / 2
        self.exact = self.kernel(middles, self.y[:, None]) @ self.truth(middles) * fine[1]
        self.sigma = 0.05 * self.exact + 0.01
        self.basis = turchin.CubicSplines(self.y, "dirichlet")
        self.K, self.omega = turchin.discretize(self.kernel, self.basis, self.y), self.basis.omega(2)

    def truth(self, x):
        return 4 * self.first.pdf(x) + 2 * norm.pdf(x, 4, 0.5)

    def measure(self, seed=0, shape=()):
        return np.random.default_rng(seed).normal(self.exact, self.sigma, (*shape, 50))

    def accuracy(self, draws=500):
        """The mean rms error, and the shares of points within one and two errors."""
        found = turchin.solve_many(self.K, self.measure(0, [draws]), self.sigma, self.omega, output=self.basis(self.x))
        miss, errors = abs(found.phi.values - self.truth(self.x)), found.errors.values
        return np.sqrt((miss**2).mean(axis=1)).mean(), (miss < errors).mean(), (miss < 2 * errors).mean()


def troitsk(folder):
    """The spectrum of energy losses, as a function of eV."""
    voltage, rate, sigma = np.loadtxt(folder / "G18_loss.out", usecols=(0, 6, 7)).T
    kept = voltage <= 18698

    def transmission(loss, voltage):
        ramp, above = 1.9e-5 * voltage, 18700 - loss - voltage
        smooth = [d * norm.cdf(d / 0.27179) + 0.27179 * norm.pdf(d / 0.27179) for d in (above, above - ramp)]
        return (smooth[0] - smooth[1]) / ramp

    basis = turchin.CubicSplines(np.sort(18700 - voltage[kept]), "dirichlet")
    K = turchin.discretize(transmission, basis, voltage[kept])
    return turchin.solve(K, rate[kept], sigma[kept], basis.penalty(2), basis=basis, nuisance=np.ones((len(K), 1)))

"""The synthetic test set. It is independent of the prior that networks train on."""

import numpy as np

NOISE = 1e-3


def atmospheres(count, seed):
    """(pixel, 11), with a filling factor of 1."""
    rng = np.random.default_rng(seed)
    edges = np.array([0, 300, 1500, 3000])
    kind = rng.choice(3, count, p=[0.40, 0.35, 0.25])
    field = rng.uniform(edges[kind], edges[kind + 1])
    continuum = rng.uniform(0.85, 1.15, count) * np.interp(field, [1200, 3000], [1, 0.3])
    source = continuum * rng.uniform(0.1, 0.35, count)
    columns = [
        field,
        np.degrees(np.arccos(rng.uniform(-1, 1, count))),
        rng.uniform(0, 180, count),
        rng.normal(0, 1.2, count),
        rng.uniform(22, 40, count),
        np.exp(rng.uniform(np.log(5), np.log(50), count)),
        rng.uniform(0.05, 0.5, count),
        source,
        continuum - source,
        np.ones(count),
        np.zeros(count),
    ]
    return np.stack(columns, axis=1)


def noise_level(points):
    """The mean squared residual, in units of the noise, below which a fit counts as perfect."""
    return 1 + 3 * np.sqrt(2 / points)

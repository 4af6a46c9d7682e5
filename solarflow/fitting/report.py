"""What an inversion reports for each pixel, as one record."""

import numpy as np

from solarflow.fitting.levenberg_marquardt import Fits
from solarflow.fitting.problem import Problem
from solarflow.fitting.triage import Block
from solarflow.variables import AZIMUTH, CORRELATED, CORRELATIONS, FILLING, N_PARAMETERS, NAMES, SHIFT, Status

_NUMBERS = (*NAMES, *(f"{name}_error" for name in NAMES), *CORRELATIONS, "chi2")
RECORD = np.dtype([(name, np.float32) for name in _NUMBERS] + [("status", np.uint16)], align=True)


def report(problem: Problem, block: Block, fits: Fits) -> np.ndarray:
    """Apply the constraints, raise the flags and blank the pixels that could not be used."""
    records = np.zeros(len(block.profiles), RECORD)
    table = records.view(np.float32).reshape(len(records), RECORD.itemsize // 4)
    values, errors = table[:, :N_PARAMETERS], table[:, N_PARAMETERS : 2 * N_PARAMETERS]
    limits, noise = problem.constraints(plain=False), problem.noise_model
    free = limits.low < limits.high
    values[:] = fits.parameters.clip(limits.low, limits.high)
    errors[:] = fits.errors * free

    # What the data say nothing about takes a neutral value and the error of ignorance.
    values[block.plain, FILLING], errors[block.plain, FILLING] = 1, noise.ignorance[FILLING] * free[FILLING]
    alone = values[:, FILLING] == 1
    values[alone, SHIFT] = np.clip(0, limits.low[SHIFT], limits.high[SHIFT])
    errors[alone, SHIFT] = noise.ignorance[SHIFT] * free[SHIFT]
    if not problem.used[1:3].any():
        values[:, AZIMUTH], errors[:, AZIMUTH] = limits.low[AZIMUTH], noise.ignorance[AZIMUTH] * free[AZIMUTH]

    scatters = {index: free[index] for pair in CORRELATED for index in pair}
    scatters[AZIMUTH], scatters[FILLING] = free[AZIMUTH] and problem.used[1:3].any(), free[FILLING] & ~alone
    for name, (a, b), correlation in zip(CORRELATIONS, CORRELATED, fits.correlations.T, strict=True):
        records[name] = correlation * (scatters[a] & scatters[b])

    # A filling factor of 1 and the ends of an angle's range are ordinary values.
    at_low, at_high = (values <= limits.floor) & free, (values >= limits.ceiling) & free
    at_high[alone, FILLING] = at_low[alone, SHIFT] = at_high[alone, SHIFT] = False
    status = block.status | (at_low | at_high).any(axis=1) * np.uint16(Status.AT_BOUND)
    status |= ~fits.converged * np.uint16(Status.NOT_CONVERGED)
    status |= np.uint16(Status.AZIMUTH_UNCONSTRAINED * (free[AZIMUTH] and not problem.used[1:3].any()))

    unknowns = np.where(block.plain, free[:FILLING].sum(), free.sum())
    records["chi2"] = fits.chi2 / (noise.chi2 * (1 - unknowns / noise.points))
    failed = ~block.usable | ~np.isfinite(table[:, : 2 * N_PARAMETERS]).all(axis=1) | np.isinf(fits.chi2)
    table[failed, : len(_NUMBERS)] = np.nan
    records["status"] = np.where(failed, Status.BAD_INPUT.value, status)
    return records

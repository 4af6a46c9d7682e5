"""The paper's inputs (its section 3): ten bins of 52 mÅ on each line, at rest, over the continuum."""

import numpy as np

from solarflow.errors import SolarflowError
from solarflow.nn.samples import Window
from solarflow.physics.bins import BINS, paper_bins
from solarflow.physics.instrument import Instrument
from solarflow.physics.lines import TELLURIC_RANGES
from solarflow.physics.symmetry import flank_differences, lowest
from solarflow.variables import SPEED_OF_LIGHT

_TRIALS = np.arange(-8, 8.1, 0.5)  # km/s
_NEAR = 2.5


def paper_window(instrument: Instrument) -> Window:
    """The samples around the lines, less those on a telluric line, wherever the instrument stands."""
    samples = Window.around_lines(instrument).samples
    wavelength = instrument.wavelength[samples]
    telluric = [(wavelength > start) & (wavelength < stop) for start, stop in TELLURIC_RANGES]
    window = Window(instrument, samples[~np.any(telluric, axis=0)])
    if not len(window.samples) or np.diff(window.edges).min() < 4:
        raise SolarflowError(f"The paper's strategies need four samples or more on each line; got {instrument}.")
    return window


class Binner:
    """Turns (pixel, stokes, sample) profiles on a window's samples into the paper's inputs."""

    def __init__(self, window: Window) -> None:
        instrument, offsets = window.instrument, window.offsets
        self.runs, self.offsets = window.runs, offsets
        self.rest = instrument.rest_wavelengths[instrument.nearest_line[window.samples[window.edges[:-1]]]]
        self.bins = [(paper_bins(rest) / rest - 1) * SPEED_OF_LIGHT for rest in self.rest]
        # Each sample stands for the spectrum up to half-way to its neighbours, and the outer ones for all beyond.
        self.cells = [np.r_[-100, (offsets[run][1:] + offsets[run][:-1]) / 2, 100] for run in self.runs]
        self.flanks = [
            flank_differences(offsets[run], np.eye(len(offsets[run])), _TRIALS).astype(np.float32) for run in self.runs
        ]

    @property
    def wavelength(self) -> np.ndarray:
        """The middles of the bins, in Å."""
        return np.concatenate([np.convolve(paper_bins(rest), [0.5, 0.5], "valid") for rest in self.rest])

    def center(self, profiles: np.ndarray) -> np.ndarray:
        """The centre of symmetry of I, over all lines, in km/s."""
        pairs = zip(self.runs, self.flanks, strict=True)
        asymmetry = [(np.tensordot(profiles[:, 0, run], flanks, 1) ** 2).sum(axis=2) for run, flanks in pairs]
        # The continuum is symmetric too, so trials far from the absorption are ruled out.
        absorbed = (profiles[:, 0].max(axis=1, keepdims=True) - profiles[:, 0]) ** 2
        middle = absorbed @ self.offsets / (absorbed.sum(axis=1) + 1e-30)
        total, far = np.sum(asymmetry, axis=0), abs(_TRIALS - middle[:, None]) > _NEAR
        return lowest(total + far * total.max(axis=1, keepdims=True), _TRIALS)

    def bin(self, profiles: np.ndarray, center: np.ndarray) -> np.ndarray:
        """(pixel, stokes, bin): the means over bins that move with `center`."""
        binned = []
        for run, cells, bins in zip(self.runs, self.cells, self.bins, strict=True):
            edges, values = bins + center[:, None], profiles[..., run]
            cell = (np.searchsorted(cells, edges) - 1).clip(0, len(cells) - 2)
            integral = np.cumsum(values * np.diff(cells), axis=2)
            at_edges, level = (np.take_along_axis(array, cell[:, None], 2) for array in (integral, values))
            binned.append(np.diff(at_edges - level * (cells[cell + 1] - edges)[:, None]) / np.diff(bins))
        return np.concatenate(binned, axis=2, dtype=np.float32).reshape(len(profiles), 4, len(self.runs) * BINS)

"""Spectral lines and their Zeeman patterns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from solarflow.errors import SolarflowError
from solarflow.physics.units import to_number

MAX_J, MAX_EXCITATION = 20, 25
#: 5040 K over a photosphere's 5500 K: the decades by which each eV lowers an opacity.
_THETA = 5040 / 5500
#: A difference of excitation below this, in eV, changes an opacity by less than log gf is in doubt.
_SAME_EXCITATION = 0.05
#: The telluric O₂ lines at 6302.0005 and 6302.7629 Å, out to where they are 1% deep in the FTS atlas.
TELLURIC_RANGES = ((6301.94, 6302.06), (6302.705, 6302.82))


@dataclass(frozen=True)
class Line:
    """An electric-dipole line.

    Parameters
    ----------
    wavelength
        Rest wavelength in air, in Å or as an astropy quantity.
    j_lower, j_upper
        Total angular momenta, whole or half-integer.
    g_lower, g_upper
        Landé factors. That of a level with J = 0 has no effect.
    log_gf
        Sets the line's opacity relative to the instrument's first line.
    excitation
        The lower level's energy, in eV. Where two lines have one, the Boltzmann factor scales their opacities too.

    Examples
    --------
    >>> round(Line.named("6301").effective_lande, 3)
    1.669
    """

    wavelength: float
    j_lower: float
    j_upper: float
    g_lower: float
    g_upper: float
    log_gf: float = 0.0
    excitation: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if (given := getattr(self, field.name)) is not field.default:
                units = {"wavelength": "Å", "excitation": "eV"}.get(field.name, "1")
                object.__setattr__(self, field.name, to_number(given, units, f"A line's {field.name}"))
        if not 0 <= (self.excitation or 0) <= MAX_EXCITATION:
            raise SolarflowError(f"A line's excitation is in eV, from 0 to {MAX_EXCITATION}; got {self.excitation:g}.")
        if self.wavelength <= 0:
            raise SolarflowError(f"A line's wavelength must be positive, not {self.wavelength}.")
        momenta = (self.j_lower, self.j_upper)
        if (
            any(2 * j % 1 or not 0 <= j <= MAX_J for j in momenta)
            or abs(self.j_upper - self.j_lower) not in (0, 1)
            or momenta == (0, 0)
        ):
            raise SolarflowError(
                f"J = {self.j_lower:g} to {self.j_upper:g} is not a dipole transition: J must be a whole or "
                f"half-integer number from 0 to {MAX_J}, change by 0 or 1, and not be 0 in both levels."
            )

    @classmethod
    def named(cls, name: Any) -> "Line":
        """A built-in Fe I line, by its wavelength in whole Å, such as ``"6302"``."""
        if str(name) not in _IRON_LINES:
            raise SolarflowError(
                f"Unknown line {name!r}. The named lines are {', '.join(_IRON_LINES)}; "
                "describe any other with solarflow.Line."
            )
        return _IRON_LINES[str(name)]

    @cached_property
    def effective_lande(self) -> float:
        """The mean splitting of a σ group, in Lorentz units."""
        splitting, strength = self.zeeman_pattern(-1)
        return float(splitting @ strength)

    def zeeman_pattern(self, q: int) -> tuple[np.ndarray, np.ndarray]:
        """Splittings (Lorentz units, positive to the red) and strengths (sum 1) for M_u − M_l = q.

        Landi Degl'Innocenti & Landolfi (2004). Components that coincide are merged.
        """
        pattern: dict[float, float] = {}
        for m in np.arange(-self.j_lower, self.j_lower + 1):
            strength = _strength(self.j_lower, round(self.j_upper - self.j_lower), m, q)
            if strength > 0:
                splitting = round(self.g_lower * m - self.g_upper * (m + q), 9)
                pattern[splitting] = pattern.get(splitting, 0.0) + strength
        return np.array(list(pattern)), np.array(list(pattern.values())) / math.fsum(pattern.values())


def excitations(lines: Sequence[Line]) -> np.ndarray:
    """Each line's above the first's, in eV. It is 0 where either is unknown, or they are all but equal."""
    levels = np.array([line.excitation for line in lines], float)
    return np.where(abs(levels - levels[0]) > _SAME_EXCITATION, levels - levels[0], 0)


def log_opacities(lines: Sequence[Line]) -> np.ndarray:
    """The decades by which each line's opacity exceeds the first's."""
    return np.asarray(np.array([line.log_gf for line in lines]) - lines[0].log_gf - _THETA * excitations(lines))


def _strength(j: float, delta_j: int, m: float, q: int) -> float:
    """The squared 3-j symbol from the lower sublevel (j, m), but for a factor common to the group."""
    if q == 0:
        return {1: (j + 1) ** 2 - m**2, 0: m**2, -1: j**2 - m**2}[delta_j]
    m *= q
    return {1: (j + m + 1) * (j + m + 2), 0: (j - m) * (j + m + 1), -1: (j - m) * (j - m - 1)}[delta_j]


# Sources and disputed values: docs/physics.md.
_IRON_LINES = {
    "5247": Line(5247.0504, 2, 3, 1.50, 1.75, -4.97, 0.087),
    "5250": Line(5250.2089, 0, 1, 0.0, 3.00, -4.938, 0.121),
    "6173": Line(6173.3356, 1, 0, 2.50, 0.0, -2.880, 2.223),
    "6301": Line(6301.5008, 2, 2, 1.835, 1.503, -0.718, 3.654),
    "6302": Line(6302.4932, 1, 0, 2.487, 0.0, -1.131, 3.686),
    "15648": Line(15648.515, 1, 1, 3.00, 3.00, -0.675, 5.426),
    "15652": Line(15652.874, 5, 4, 1.510, 1.542, -0.043, 6.246),
}

"""The text files of wavelengths, and of a spectral response, that a description names."""

import re

import numpy as np

from solarflow.errors import SolarflowError
from solarflow.io.sources import AnyPath
from solarflow.io.tables import read_columns

_WAVELENGTH = re.compile(r"^(wav|wl|wvl|lam|λ)")
#: Columns that agree to this share could each be the wavelengths, as in air and in vacuum.
_ALIKE = 0.01


def read_wavelengths(path: AnyPath) -> tuple[str, np.ndarray]:
    """The heading and the values of the column that is named for wavelengths, or else of the first but for an index."""
    columns = _data_columns(path)
    (heading, values), *others = [column for column in columns if _WAVELENGTH.match(column[0])] or columns
    if any(np.allclose(other, values, rtol=_ALIKE, atol=0) for _, other in others):
        raise SolarflowError(f"{path} has several columns that could be the wavelengths. Keep one, or one row.")
    return heading, values


def read_response(path: AnyPath) -> tuple[str, np.ndarray, np.ndarray]:
    """The offsets' heading, the offsets, and the transmission: one row, or one for each sample."""
    (heading, offsets), *others = _data_columns(path)
    if not others:
        raise SolarflowError(f"{path} needs columns of offsets and transmission; apart from any index it has one.")
    return heading, offsets, np.squeeze([values for _, values in others])


def _data_columns(path: AnyPath) -> list[tuple[str, np.ndarray]]:
    """Each with its heading, and without an index."""
    header, table = read_columns(path)
    top = table[0, 1:] if np.isnan(table[0, 0]) else table[0]
    if len(table) > 1 and top.size and np.array_equal(top, np.arange(top.size)):
        header, table = [], table[1:]  # pandas numbers the columns that have no names
    if len(table) <= 2 < table.shape[1]:  # saved as rows
        header, table = [], table.T
    columns = list(zip(header or [""] * table.shape[1], table.T, strict=True))
    columns = [column for column in columns if not np.isnan(column[1]).all()]
    if not (columns := [column for column in columns if not _is_index(column[1])]):
        raise SolarflowError(f"{path} holds only an index: whole numbers in steps of 1.")
    return columns


def _is_index(values: np.ndarray) -> bool:
    """Offsets in whole mÅ count too, but through negative numbers; and wavelengths in mÅ are millions."""
    steps = np.diff(values) * np.sign(values[-1] - values[0])
    return bool(steps.size and steps.min() == 1 and ((values >= 0) & (values < 1e6) & (values % 1 == 0)).all())

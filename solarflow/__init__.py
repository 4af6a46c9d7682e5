"""Maps of magnetic field and velocity from solar Stokes spectra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from solarflow.errors import SolarflowError
    from solarflow.io.opening import open_stokes
    from solarflow.nn.model import Model, load_model
    from solarflow.operations.invert import invert
    from solarflow.operations.synthesize import synthesize
    from solarflow.operations.train import train
    from solarflow.physics.instrument import Instrument
    from solarflow.physics.lines import Line
    from solarflow.variables import Status

__all__ = [
    "Instrument",
    "Line",
    "Model",
    "SolarflowError",
    "Status",
    "invert",
    "load_model",
    "open_stokes",
    "synthesize",
    "train",
]

# Imported on first use, so that `import solarflow` and `--help` load neither numba nor xarray.
_MODULES = {
    "Instrument": "physics.instrument",
    "Line": "physics.lines",
    "Model": "nn.model",
    "SolarflowError": "errors",
    "Status": "variables",
    "invert": "operations.invert",
    "load_model": "nn.model",
    "open_stokes": "io.opening",
    "synthesize": "operations.synthesize",
    "train": "operations.train",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'solarflow' has no attribute {name!r}")
    return getattr(import_module(f"solarflow.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""Maps of magnetic field and velocity from solar Stokes spectra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from solarflow.errors import SolarflowError as SolarflowError
    from solarflow.io.description import load_instrument as load_instrument
    from solarflow.io.export import export as export
    from solarflow.io.opening import open_stokes as open_stokes
    from solarflow.io.products import open_maps as open_maps
    from solarflow.nn.model import Model as Model
    from solarflow.nn.model import load_model as load_model
    from solarflow.operations.adapt import adapt as adapt
    from solarflow.operations.compare import compare as compare
    from solarflow.operations.deconvolve import deconvolve as deconvolve
    from solarflow.operations.disambiguate import disambiguate as disambiguate
    from solarflow.operations.evaluate import evaluate as evaluate
    from solarflow.operations.invert import invert as invert
    from solarflow.operations.paper import paper_experiment as paper_experiment
    from solarflow.operations.priors import build_prior as build_prior
    from solarflow.operations.project import project as project
    from solarflow.operations.regularize import regularize as regularize
    from solarflow.operations.resample import resample as resample
    from solarflow.operations.synthesize import synthesize as synthesize
    from solarflow.operations.train import train as train
    from solarflow.physics.instrument import Instrument as Instrument
    from solarflow.physics.lines import Line as Line
    from solarflow.plotting.comparison import plot_comparison as plot_comparison
    from solarflow.plotting.priors import plot_prior as plot_prior
    from solarflow.simulation.prior import Prior as Prior
    from solarflow.variables import Status as Status

# Imported on first use, so that `import solarflow` and `--help` stay quick.
_MODULES = {
    "Instrument": "physics.instrument",
    "Line": "physics.lines",
    "Model": "nn.model",
    "Prior": "simulation.prior",
    "SolarflowError": "errors",
    "Status": "variables",
    "adapt": "operations.adapt",
    "build_prior": "operations.priors",
    "compare": "operations.compare",
    "deconvolve": "operations.deconvolve",
    "disambiguate": "operations.disambiguate",
    "evaluate": "operations.evaluate",
    "export": "io.export",
    "invert": "operations.invert",
    "load_instrument": "io.description",
    "load_model": "nn.model",
    "open_maps": "io.products",
    "open_stokes": "io.opening",
    "paper_experiment": "operations.paper",
    "plot_comparison": "plotting.comparison",
    "plot_prior": "plotting.priors",
    "project": "operations.project",
    "regularize": "operations.regularize",
    "resample": "operations.resample",
    "synthesize": "operations.synthesize",
    "train": "operations.train",
}
_PACKAGES = ("jobs", "turchin")
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"solarflow.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'solarflow' has no attribute {name!r}")
    return getattr(import_module(f"solarflow.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES, "__version__"]

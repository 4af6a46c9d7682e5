"""Maps of magnetic field and velocity from solar Stokes spectra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wrapt import register_post_import_hook

__version__ = "0.1.0"

if TYPE_CHECKING:
    from solarflow.analysis.components import flux_density as flux_density
    from solarflow.analysis.components import heliographic as heliographic
    from solarflow.analysis.components import vertical_current as vertical_current
    from solarflow.analysis.flags import flagged as flagged
    from solarflow.analysis.flags import quality as quality
    from solarflow.analysis.flags import select as select
    from solarflow.analysis.flux import magnetic_flux as magnetic_flux
    from solarflow.analysis.flux import mu as mu
    from solarflow.analysis.flux import pixel_area as pixel_area
    from solarflow.analysis.pixel_fit import pixel_fit as pixel_fit
    from solarflow.analysis.polarization import polarization as polarization
    from solarflow.analysis.sunpy_map import to_map as to_map
    from solarflow.analysis.velocity import continuum as continuum
    from solarflow.analysis.velocity import relative_velocity as relative_velocity
    from solarflow.atmospheres.milne_eddington.prior import Prior as Prior
    from solarflow.errors import SolarflowError as SolarflowError
    from solarflow.nn.model import Model as Model
    from solarflow.nn.model import load_model as load_model
    from solarflow.operations.adapt import adapt as adapt
    from solarflow.operations.build_prior import build_prior as build_prior
    from solarflow.operations.compare import compare as compare
    from solarflow.operations.deconvolve import deconvolve as deconvolve
    from solarflow.operations.disambiguate import disambiguate as disambiguate
    from solarflow.operations.evaluate import evaluate as evaluate
    from solarflow.operations.export import export as export
    from solarflow.operations.invert import invert as invert
    from solarflow.operations.open_maps import open_maps as open_maps
    from solarflow.operations.open_stokes import open_stokes as open_stokes
    from solarflow.operations.paper_experiment import paper_experiment as paper_experiment
    from solarflow.operations.project import project as project
    from solarflow.operations.regularize import regularize as regularize
    from solarflow.operations.reinvert import reinvert as reinvert
    from solarflow.operations.resample import resample as resample
    from solarflow.operations.synthesize import synthesize as synthesize
    from solarflow.operations.train import train as train
    from solarflow.physics.instrument import Instrument as Instrument
    from solarflow.physics.lines import Line as Line
    from solarflow.plotting.comparison import plot_comparison as plot_comparison
    from solarflow.plotting.explorer import explore as explore
    from solarflow.plotting.maps import plot_magnetogram as plot_magnetogram
    from solarflow.plotting.maps import plot_map as plot_map
    from solarflow.plotting.maps import plot_overview as plot_overview
    from solarflow.plotting.priors import plot_prior as plot_prior
    from solarflow.plotting.profiles import plot_pixel as plot_pixel
    from solarflow.reading.description_files import load_instrument as load_instrument
    from solarflow.variables import Status as Status

# Imported on first use, so that `import solarflow` and `--help` stay quick.
_MODULES = {
    "Instrument": "physics.instrument",
    "Line": "physics.lines",
    "Model": "nn.model",
    "Prior": "atmospheres.milne_eddington.prior",
    "SolarflowError": "errors",
    "Status": "variables",
    "adapt": "operations.adapt",
    "build_prior": "operations.build_prior",
    "compare": "operations.compare",
    "continuum": "analysis.velocity",
    "deconvolve": "operations.deconvolve",
    "disambiguate": "operations.disambiguate",
    "evaluate": "operations.evaluate",
    "explore": "plotting.explorer",
    "export": "operations.export",
    "flagged": "analysis.flags",
    "flux_density": "analysis.components",
    "heliographic": "analysis.components",
    "invert": "operations.invert",
    "load_instrument": "reading.description_files",
    "load_model": "nn.model",
    "magnetic_flux": "analysis.flux",
    "mu": "analysis.flux",
    "open_maps": "operations.open_maps",
    "open_stokes": "operations.open_stokes",
    "paper_experiment": "operations.paper_experiment",
    "pixel_area": "analysis.flux",
    "pixel_fit": "analysis.pixel_fit",
    "plot_comparison": "plotting.comparison",
    "plot_magnetogram": "plotting.maps",
    "plot_map": "plotting.maps",
    "plot_overview": "plotting.maps",
    "plot_pixel": "plotting.profiles",
    "plot_prior": "plotting.priors",
    "polarization": "analysis.polarization",
    "project": "operations.project",
    "quality": "analysis.flags",
    "regularize": "operations.regularize",
    "reinvert": "operations.reinvert",
    "relative_velocity": "analysis.velocity",
    "resample": "operations.resample",
    "select": "analysis.flags",
    "synthesize": "operations.synthesize",
    "to_map": "analysis.sunpy_map",
    "train": "operations.train",
    "vertical_current": "analysis.components",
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


# The accessor is there whichever is imported first, and importing solarflow alone does not wait for xarray.
register_post_import_hook(lambda _: import_module("solarflow.accessor"), "xarray")

"""Maps of magnetic field and velocity from solar Stokes spectra."""

from importlib import import_module

from lazy_loader import attach_stub
from wrapt import register_post_import_hook

__version__ = "0.1.0"
# The names of __init__.pyi are imported on first use, so that `import solarflow` and `--help` stay quick.
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
# The accessor is there whichever is imported first, and importing solarflow alone does not wait for xarray.
register_post_import_hook(lambda _: import_module("solarflow.accessor"), "xarray")

"""Store-to-store jobs on a Dask cluster: resumable, detachable and watchable (see docs/jobs.md)."""

from lazy_loader import attach_stub

# Imported on first use, so that watching a job loads neither Dask nor the kernels.
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)

"""The figure that every plot returns."""

from matplotlib.figure import Figure


class Picture(Figure):
    """A figure that shows itself in a notebook, though pyplot knows nothing of it."""

    def _repr_png_(self) -> bytes:
        from IPython.core.pylabtools import print_figure

        return print_figure(self)

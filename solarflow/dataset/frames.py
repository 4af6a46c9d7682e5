"""One frame of a series that a job wrote, in which each frame keeps its own attributes and wavelengths."""

import json
from typing import Any

from solarflow.variables import FRAME_ATTRIBUTES, FRAME_NAME


def own_frame(frame: Any) -> Any:
    """A frame that was selected from a series, as if it had been processed alone. Other data pass unchanged."""
    if FRAME_ATTRIBUTES not in frame.coords or frame[FRAME_ATTRIBUTES].ndim:
        return frame
    frame = frame.assign_attrs(json.loads(frame[FRAME_ATTRIBUTES].values.item()) | frame.attrs)
    if "frame_wavelength" in frame.coords:
        frame = frame.assign_coords(wavelength=frame["frame_wavelength"].variable.compute())
    return frame.drop_vars([FRAME_NAME, FRAME_ATTRIBUTES, "frame_wavelength"], errors="ignore")

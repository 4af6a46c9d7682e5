"""One frame of a series that a job wrote, in which each frame keeps its own attributes and wavelengths."""

import json
from typing import Any

#: Coordinates along ``time``: the name of each frame's input, and its attributes as JSON.
NAME, ATTRIBUTES = "frame", "frame_attributes"


def own_frame(frame: Any) -> Any:
    """A frame that was selected from a series, as if it had been processed alone. Other data pass unchanged."""
    if ATTRIBUTES not in frame.coords or frame[ATTRIBUTES].ndim:
        return frame
    frame = frame.assign_attrs(json.loads(frame[ATTRIBUTES].values.item()) | frame.attrs)
    if "frame_wavelength" in frame.coords:
        frame = frame.assign_coords(wavelength=frame["frame_wavelength"].variable.compute())
    return frame.drop_vars([NAME, ATTRIBUTES, "frame_wavelength"], errors="ignore")

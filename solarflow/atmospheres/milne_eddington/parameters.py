"""The order of the Milne-Eddington parameters in every array of them."""

NAMES = (
    *("field_strength", "inclination", "azimuth", "los_velocity", "doppler_width", "opacity_ratio", "damping"),
    *("source_function", "source_gradient", "filling_factor", "quiet_shift"),
)
N_PARAMETERS = len(NAMES)
FIELD, INCLINATION, AZIMUTH, VELOCITY, WIDTH, OPACITY, DAMPING, SOURCE, GRADIENT, FILLING, SHIFT = range(N_PARAMETERS)


#: These follow where the rest of the pixel is its own atmosphere, the second only for lines of unlike excitation.
FURTHER_NAMES = ("quiet_broadening", "line_ratio")
BROADENING, RATIO = range(N_PARAMETERS, N_PARAMETERS + 2)

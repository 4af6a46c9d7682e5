"""The 180° ambiguity of the azimuth, resolved by minimum energy on plain arrays."""

"""Lines, Zeeman patterns, Voigt profiles and instruments' responses: what every atmosphere builds on."""

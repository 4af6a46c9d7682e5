"""The Milne-Eddington atmosphere: its kernel, starts, and what its networks are trained on."""

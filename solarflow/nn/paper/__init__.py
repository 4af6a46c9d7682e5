"""The three strategies of Socas-Navarro (2005), "Strategies for spectral profile inversion using ANNs"."""

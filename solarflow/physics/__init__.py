"""Milne-Eddington synthesis: lines, instruments and the forward kernel."""

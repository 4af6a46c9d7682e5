"""Solar geometry.

Its functions take arrays, lazy or not; `solarflow.io.pointing` feeds them a Dataset's.
"""

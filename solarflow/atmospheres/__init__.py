"""The model atmospheres that can be fitted."""

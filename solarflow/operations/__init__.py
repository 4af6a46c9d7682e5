"""The public operations, from Dataset to Dataset."""

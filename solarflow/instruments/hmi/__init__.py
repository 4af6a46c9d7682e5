"""SDO/HMI."""

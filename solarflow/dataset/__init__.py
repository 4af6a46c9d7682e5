"""What solarflow's Datasets hold, and the doors by which users' maps and profiles come in."""

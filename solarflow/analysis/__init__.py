"""What follows an inversion: judging it, redoing it, and the quantities derived from it."""

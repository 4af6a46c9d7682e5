"""Networks that give the least-squares fit its start."""

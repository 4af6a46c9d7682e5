"""The projected strategy: one network that learns what the least-squares fit does."""

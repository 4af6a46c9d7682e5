"""Training, and running on a GPU. This is the one package that imports torch."""

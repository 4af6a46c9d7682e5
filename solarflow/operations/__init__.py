"""The public verbs, a module for each."""

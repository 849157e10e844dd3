"""Checks of what is copied from a model: kept states, averages of weights, checkpoints and adapters."""

"""Functions from a model to a model that gives the same results."""

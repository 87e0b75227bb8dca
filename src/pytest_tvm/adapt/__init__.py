"""Finding the least change that makes TVM run a model, for a failing case or for `adapt`."""

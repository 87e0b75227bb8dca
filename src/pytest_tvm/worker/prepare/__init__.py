"""Finding inputs for a model, and the outputs that they should give."""

"""The `fold` rewrite: working out a model's arithmetic on sizes, and restating it for TVM."""

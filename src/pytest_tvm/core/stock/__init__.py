"""The stock passes of `relax.transform`: their table, and lists of them."""

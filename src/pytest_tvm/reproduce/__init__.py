"""From a failure to a small, verified bug report."""

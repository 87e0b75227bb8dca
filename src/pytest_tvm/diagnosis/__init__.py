"""From a case that fails to each of its faults, with its culprit and its cause."""

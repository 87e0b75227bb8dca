"""What runs in the worker process alone."""

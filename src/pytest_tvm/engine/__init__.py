"""One case to one result: cache, check, explain."""

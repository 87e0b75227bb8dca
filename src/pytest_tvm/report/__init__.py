"""Everything that is made from a list of results: files, pages and terminal text."""

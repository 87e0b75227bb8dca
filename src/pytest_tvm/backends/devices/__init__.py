"""Where builds run: in the worker itself, or in another process through TVM's RPC."""

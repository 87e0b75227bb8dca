"""The folder that reports one fault."""

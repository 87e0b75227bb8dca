"""Deciding whose fault a difference in the outputs is."""

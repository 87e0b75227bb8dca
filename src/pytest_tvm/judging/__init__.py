"""Deciding how a trial went, and whose fault a failure is."""

"""Scouts climb to the posterior's modes, so that proposals know of a mode before any walker has reached it."""

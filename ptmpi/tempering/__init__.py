"""Ladders of temperatures, and the schemes by which their chains swap."""

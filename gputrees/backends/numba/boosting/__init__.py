"""Gradient boosting's session. Every thread runs the same kernel, on its own chunks of the rows."""

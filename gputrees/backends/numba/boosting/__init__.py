"""Gradient boosting's session. Every thread runs the same kernel, on its own shares of the rows."""

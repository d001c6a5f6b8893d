"""Gradient boosting: where a fit starts, its rounds, and when it stops."""

"""Gradient boosting's session, one step at a time."""

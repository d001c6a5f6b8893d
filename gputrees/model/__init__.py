"""Fitted trees as flat arrays."""

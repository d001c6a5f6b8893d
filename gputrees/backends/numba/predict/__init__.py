"""Sending rows down finished trees."""

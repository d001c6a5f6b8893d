"""Growing a forest's trees."""

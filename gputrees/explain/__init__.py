"""Reading fitted trees, and exploring data through them."""

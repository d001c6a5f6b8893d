"""From a model and a table to predictions. `predict.py` is the one way down to a backend."""

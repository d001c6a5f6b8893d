"""XGBoost's and LightGBM's models and parameters as ours, read through their own dumps."""

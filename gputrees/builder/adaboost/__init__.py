"""Boosting any estimator, by reweighting the rows or by resampling them."""

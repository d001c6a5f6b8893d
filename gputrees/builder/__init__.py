"""The host side of a fit: sampling, batching, pruning and boosting, for any backend."""

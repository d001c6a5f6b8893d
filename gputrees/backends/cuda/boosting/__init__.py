"""Gradient boosting's session on a GPU. `kernels/boost.cu` lists the launches of a tree."""

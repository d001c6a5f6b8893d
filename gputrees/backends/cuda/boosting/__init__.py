"""Gradient boosting's session on a GPU. `kernels/boosting/boost.cu` lists a tree's launches."""

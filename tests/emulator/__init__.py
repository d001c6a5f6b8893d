"""A GPU on the CPU: a stand-in for CuPy that runs the unchanged kernels under g++.

`docs/cuda.md` says what it checks, and what it cannot.
"""

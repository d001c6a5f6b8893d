"""The formulas that decide a model, written once.

They use only integer operations and IEEE + − × ÷ in a fixed order, so they give the same bits
on NumPy arrays, on device arrays and compiled by Numba. `kernels/` repeats them in CUDA C++.
"""

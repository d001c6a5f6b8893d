"""The losses that gradient boosting lowers, each as one class.

A row has a *score* for each output, which is a raw prediction before the link. Scores are float64
(rows,) or, with several outputs, (rows, outputs), and targets are values or class numbers. Formulas
use only + − × ÷, `select` and the project's own `log` and `exp`, so they give the same bits on
NumPy's arrays, on CuPy's and in Numba's kernels.
"""

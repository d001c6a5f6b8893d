"""Model files and pickles. docs/format.md describes the format.

`state` turns an estimator's records into plain values and arrays, which is all that a pickle
needs. For a file, `document` then writes those values as JSON, and `archive` puts the JSON and
the arrays on disk. Each reverses its step for loading, and trusts nothing that it is handed.
`migrations` reads the states of earlier versions.
"""

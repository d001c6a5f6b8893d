"""Small tables for the tests of the explaining tools."""

import numpy as np
import pandas as pd


def mixed_table(n_rows=150, seed=0):
    """A frame of numbers, categories and gaps, and a continuous target that uses them all."""
    generator = np.random.default_rng(seed)
    width, height, noise = generator.normal(size=(3, n_rows))
    colour = generator.choice(["red", "green", "blue", "grey"], n_rows)
    y = width * height + 2 * np.isin(colour, ["red", "blue"]) + width
    X = pd.DataFrame({"width": width, "height": height, "colour": colour, "noise": noise})
    return X.mask(generator.random(X.shape) < 0.1), y


def classes_of(y, n_classes=3):
    """Equally frequent text labels, by the size of `y`."""
    numbers = np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)
    return np.array(["a", "b", "c", "d"])[numbers]


def encoded(X):
    """`mixed_table` as trees see it: sorted category codes, and NaN for gaps."""
    codes = X["colour"].map({"blue": 0, "green": 1, "grey": 2, "red": 3})
    return X.assign(colour=codes).to_numpy(float)


def dense_proximity(leaves):
    """Every pair's share of common leaves, from `apply`, with a zero diagonal."""
    proximity = (leaves[:, None] == leaves).mean(axis=2)
    np.fill_diagonal(proximity, 0)
    return proximity

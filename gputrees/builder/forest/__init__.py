"""Training trees that do not depend on each other: one tree, forests and bagging."""

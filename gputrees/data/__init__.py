"""Users' tables, labels and weights, turned into the arrays that backends take."""

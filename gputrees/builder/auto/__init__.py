"""A model that needs no tuning: boosters and a forest, bagged over folds of a widened table."""

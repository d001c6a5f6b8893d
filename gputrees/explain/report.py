"""What an automatic fit made, as a table."""

from dataclasses import dataclass
from typing import Any

_MOST_SHOWN = 12


@dataclass(frozen=True, repr=False)
class Report:
    """It prints as a table, and its attributes hold the same figures."""

    #: The name of the score, and the blend's out-of-fold value of it.
    scoring: str
    cv_score: float
    #: For each member, a dict of its `name`, `weight`, `trees` and out-of-fold `score`.
    members: list[dict[str, Any]]
    #: Each added column's share of the gains, from the largest down.
    added_features: dict[str, float]

    def __repr__(self) -> str:
        rows = [("member", "weight", "trees", self.scoring)]
        rows += [
            (each["name"], f"{each['weight']:.2f}", f"{each['trees']:,}", f"{each['score']:.5g}")
            for each in self.members
        ]
        n_trees = sum(each["trees"] for each in self.members if each["weight"])
        lines = _aligned([*rows, ("blend", "", f"{n_trees:,}", f"{self.cv_score:.5g}")])
        if not self.added_features:
            return "\n".join([*lines, "", "No column was added."])
        added = [(name, f"{share:.1%}") for name, share in self.added_features.items()]
        lines += ["", *_aligned([("added column", "importance"), *added[:_MOST_SHOWN]])]
        if len(added) > _MOST_SHOWN:
            lines.append(f"and {len(added) - _MOST_SHOWN} more")
        return "\n".join(lines)


def _aligned(rows: list[Any]) -> list[str]:
    """Names to the left, and figures to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, figures, others)]) for name, *figures in rows
    ]

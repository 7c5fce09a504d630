"""The guarantee that a model was fitted with."""

from typing import NamedTuple

ROW = "a row"


class Privacy(NamedTuple):
    """Adding or removing one holder changes the odds of any model by at most `exp(epsilon)`,
    but with a probability of `delta`.
    """

    epsilon: float
    delta: float
    holder: str  # in words
    rows: int  # about how many were counted. It is noisy, and so may be published
    spent: dict[str, float]  # the share of the budget, by purpose

    def __str__(self) -> str:
        budget = f"epsilon {self.epsilon:g} and delta {self.delta:g}"
        return f"differentially private with {budget}, for adding or removing {self.holder}"

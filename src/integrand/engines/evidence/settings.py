"""The tuning of the estimators of the evidence."""


class Gates:
    """What an estimate must pass."""

    most_error = 0.3


class Budgets:
    """How hard the estimators try."""

    degrees = 4  # of freedom of the importance density, and one more for each dimension
    stages = (16, 64, 256, 1024)  # of successive attempts at annealing
    good_error = 0.12  # at which they stop

"""The tuning of the estimators of the evidence."""


class Gates:
    """What an estimate must pass."""

    most_error = 0.3


class Budgets:
    """How hard the estimators try."""

    # Of freedom of the importance density, and one more for each dimension. Normal tails fail on four Poisson groups.
    degrees = 4
    stages = (16, 64, 256, 1024)  # of attempts at annealing; 16 leave an error of 0.18 on a latent series of 3,500
    good_error = 0.12  # at which they stop, or a series of 500 would run the longer attempts too

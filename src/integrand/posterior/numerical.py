def numerical_marginal(estimates, x):
    raise NotImplementedError


def numerical_joint(estimates, named):
    raise NotImplementedError

"""The nested Laplace approximation, for latent Gaussian models."""

from .fitting import approximate

__all__ = ["approximate"]

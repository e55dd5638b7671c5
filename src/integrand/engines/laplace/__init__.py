"""The nested Laplace approximation, for latent Gaussian models. docs/internals/laplace.md describes the method."""

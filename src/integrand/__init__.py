"""Bayesian inference that integrates out what it can and checks the answer."""

"""Numerical methods. They see a `Target` and know nothing of models."""

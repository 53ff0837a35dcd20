"""Encoders, heads, losses and the one training loop, in JAX."""

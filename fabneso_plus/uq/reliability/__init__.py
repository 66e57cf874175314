"""Probabilities of rare events, by active learning."""

"""Measurements from weighted samples of events: their description, their bins and their likelihood."""

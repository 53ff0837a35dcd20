"""The format of saved models, which docs/saving.md describes. `records.py` is the way in."""

"""The distribution of a statistic at any θ, behind the one protocol of `protocol.py`."""

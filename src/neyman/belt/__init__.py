"""From a statistic to confidence sets: null distributions, their inversion, and limits."""

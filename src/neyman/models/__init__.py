"""Models: one file each, behind two small protocols, `log_ratio` and `estimate`."""

"""Whether regions cover, and the verdict; and how good estimates and regions are beyond that."""

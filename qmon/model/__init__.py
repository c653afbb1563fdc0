"""Plain data and rules, and the protocols between the packages above."""

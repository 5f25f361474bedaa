"""Type-II maximum likelihood: the ascent and its solvers."""

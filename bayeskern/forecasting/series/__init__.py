"""A series as a Gaussian process in time: its kernel, seasons, fit and futures."""

"""The one model: its data, bases and priors."""

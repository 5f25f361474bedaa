"""An estimator's fit from start to finish, and its predictions."""

"""The scikit-learn faces of the one model."""

from bayeskern.estimators.ard import ARDClassifier, ARDRegressor
from bayeskern.estimators.gaussian_process import GPC, GPR
from bayeskern.estimators.rvm import RVC, RVR

__all__ = ["GPC", "GPR", "RVC", "RVR", "ARDClassifier", "ARDRegressor"]

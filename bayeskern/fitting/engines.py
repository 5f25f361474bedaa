"""The engines that ``inference=`` names."""

from bayeskern.inference.engine import Engine, Evidence
from bayeskern.mcmc.engine import CollapsedSampler
from bayeskern.mcmc.nuts import NUTS
from bayeskern.variational.engine import Variational

ENGINES: dict[str, type[Engine]] = {
    engine.name: engine for engine in (Evidence, CollapsedSampler, NUTS, Variational)
}

"""The engines that ``inference=`` names."""

from bayeskern.inference.engine import Engine, Evidence
from bayeskern.inference.mcmc import Collapsed
from bayeskern.inference.nuts import NUTS
from bayeskern.inference.vi import Variational

ENGINES: dict[str, type[Engine]] = {
    engine.name: engine for engine in (Evidence, Collapsed, NUTS, Variational)
}

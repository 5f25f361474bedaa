"""The bundled data sets, in scikit-learn's conventions, and a generated one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bayeskern.datasets.examples import EXAMPLES
from bayeskern.support.docstrings import documented

if TYPE_CHECKING:
    import numpy as np


def load_concrete(*, return_X_y: bool = False, as_frame: bool = False) -> Any:
    """Load the compressive strength of 1,030 concrete specimens (8 features, regression).

    Parameters
    ----------
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a Bunch.
    as_frame : bool, default=False
        Give pandas objects instead of arrays.

    Returns
    -------
    Bunch or tuple
        The Bunch holds ``data``, ``target``, ``feature_names``, ``target_names``, ``frame`` (None
        unless ``as_frame``) and ``DESCR``, which has the credit and the licence.

    Examples
    --------
    >>> import bayeskern as bk
    >>> X, y = bk.datasets.load_concrete(return_X_y=True)
    >>> X.shape, y.shape
    ((1030, 8), (1030,))
    """
    return _load("concrete", return_X_y, as_frame)


@documented(load_concrete)
def load_meats(*, return_X_y: bool = False, as_frame: bool = False) -> Any:
    """Load 215 Tecator spectra (100 features) with three targets: water, fat and protein.

    Returns
    -------
    Bunch or tuple
        As from `load_concrete`.

    Examples
    --------
    >>> X, y = bk.datasets.load_meats(return_X_y=True)
    >>> X.shape, y.shape
    ((215, 100), (215, 3))
    """
    return _load("meats", return_X_y, as_frame)


@documented(load_concrete)
def load_penguins(*, return_X_y: bool = False, as_frame: bool = False) -> Any:
    """Load four measurements of 342 Palmer penguins of three species (classification).

    Two of the file's 344 birds have no measurements and are left out.

    Returns
    -------
    Bunch or tuple
        As from `load_concrete`. ``target`` holds 0, 1 and 2, which index the species in
        ``target_names``.

    Examples
    --------
    >>> birds = bk.datasets.load_penguins()
    >>> birds.data.shape, birds.target_names.tolist()
    ((342, 4), ['Adelie', 'Chinstrap', 'Gentoo'])
    """
    return _load("penguins", return_X_y, as_frame)


def _load(name: str, return_X_y: bool, as_frame: bool) -> Any:
    # Imported here so that listing the examples stays instant.
    import pandas as pd
    from sklearn.utils import Bunch

    example = EXAMPLES[name]
    targets = list(example.targets)
    frame = pd.read_csv(example.path)
    features = list(example.features or frame.columns.drop(targets))
    frame = frame[features + targets].dropna().reset_index(drop=True)
    frame = frame.astype(dict.fromkeys(features, float))

    target_names: Any = targets
    if pd.api.types.is_string_dtype(frame[targets[0]]):
        frame[targets[0]], classes = pd.factorize(frame[targets[0]], sort=True)
        target_names = classes.to_numpy(dtype=str)

    data, target = frame[features], frame[targets].squeeze(axis="columns")
    if not as_frame:
        data, target = data.to_numpy(copy=True), target.to_numpy(copy=True)
    if return_X_y:
        return data, target
    names = {"feature_names": features, "target_names": target_names, "DESCR": example.description}
    return Bunch(data=data, target=target, frame=frame if as_frame else None, **names)


def make_sinc(
    n_samples: int = 100,
    noise: float = 0.1,
    random_state: int | np.random.Generator | np.random.RandomState | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw x uniformly from [-10, 10], and y = sin(x)/x plus Gaussian noise.

    Parameters
    ----------
    n_samples : int, default=100
        The number of rows.
    noise : float, default=0.1
        The standard deviation of the noise.
    random_state : int, Generator or RandomState, optional
        The source of randomness.

    Returns
    -------
    X : ndarray of shape (n_samples, 1)
        The inputs.
    y : ndarray of shape (n_samples,)
        The targets.

    Examples
    --------
    >>> import bayeskern as bk
    >>> X, y = bk.datasets.make_sinc(50, random_state=0)
    >>> X.shape, y.shape
    ((50, 1), (50,))
    """
    import numpy as np  # Imported here so that listing the examples stays instant.

    if n_samples < 1:
        raise ValueError(f"n_samples must be at least 1, got {n_samples}.")
    if not 0 <= noise < np.inf:
        raise ValueError(f"noise must be a finite standard deviation, 0 or more; got {noise}.")
    rng = np.random.default_rng(random_state)
    x = rng.uniform(-10, 10, n_samples)
    return x[:, None], np.sinc(x / np.pi) + rng.normal(0, noise, n_samples)

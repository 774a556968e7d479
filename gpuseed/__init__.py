"""Fast k-means seeding, and the k-means that follows, on a GPU or the CPU.

`kmeans` clusters rows. `afkmc2`, `kmeanspp` and `kmc2` only pick initial centers. `assign` and
`squared_distances` compare rows with centers. `KMeans` and `faiss.Kmeans` replace the classes of
scikit-learn and faiss.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .backends.threads import no_fork as _no_fork
from .clustering import KMeansResult, assign, kmeans, squared_distances
from .seeding import afkmc2, kmc2, kmeanspp

if TYPE_CHECKING:
    from . import faiss as faiss
    from .estimator import KMeans as KMeans

__version__ = "0.2.0"

# KMeans is left out, so that `from gpuseed import *` works without scikit-learn.
__all__ = ["KMeansResult", "afkmc2", "assign", "kmc2", "kmeans", "kmeanspp", "squared_distances"]


def __getattr__(name: str) -> Any:
    if name == "KMeans":
        with _no_fork:
            from .estimator import KMeans

        return KMeans
    if name == "faiss":
        with _no_fork:
            return importlib.import_module(".faiss", __name__)
    raise AttributeError(f"module 'gpuseed' has no attribute {name!r}")

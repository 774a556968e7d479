"""The GPU peers: plain torch loops, and cuML and flash-kmeans where they are installed.

Tasks, arguments and results are those of `benchmarks.peers`. X and the centers are torch tensors
or other DLPack arrays, such as CuPy's, and the work runs where X lives. The torch loops run on the
CPU too. The clock stops once the device is idle, and results are then copied to NumPy.

The seeders compute in float32 or float64. `assign` and `lloyd` multiply half precision as it is,
for its speed, so float16 rows need squared norms below 65,504. TF32 is left as the caller set it.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from benchmarks import peers
from benchmarks.peers import Peer, Result, greedy_trials

if TYPE_CHECKING:
    from torch import Tensor

# Large enough to hide the launches, and small enough to fit beside X.
_BLOCK_ELEMENTS = 1 << 28


def installed(task: str) -> list[Peer]:
    """Return the GPU peers for `task` whose library is installed, without importing any."""
    return peers.installed(task, PEERS)


def _tensor(array: Any) -> Tensor:
    import torch

    return array.detach() if isinstance(array, torch.Tensor) else torch.from_dlpack(array)


def _widened(X: Tensor) -> Tensor:
    import torch

    return X if X.dtype == torch.float64 else X.float()


def _operands(X: Any, centers: Any) -> tuple[Tensor, Tensor]:
    X = _tensor(X)
    X = X if X.is_floating_point() else X.float()
    return X, _tensor(centers).to(X)


def _timed(X: Tensor, call: Callable[[], tuple[Any, Any]]) -> Result:
    """Time a call that returns (centers, labels), either of which may be None."""
    import torch

    def now() -> float:
        if X.is_cuda:
            torch.cuda.synchronize(X.device)
        return time.perf_counter()

    start = now()
    centers, labels = call()
    return Result(
        now() - start,
        None if centers is None else _widened(_tensor(centers)).cpu().numpy(),
        None if labels is None else _tensor(labels).cpu().numpy(),
    )


def _squared_norms(X: Tensor) -> Tensor:
    # Unlike X.square().sum(1), this makes no temporary as large as X.
    return X.norm(dim=1).square()


def _distances(A: Tensor, a_norms: Tensor, B: Tensor, b_norms: Tensor) -> Tensor:
    """Return the (len(A), len(B)) squared distances."""
    return (a_norms[:, None] + b_norms).addmm_(A, B.T, alpha=-2).clamp_(min=0)


def _draw(mass: Tensor, uniforms: Tensor) -> Tensor:
    """Return rows drawn in proportion to `mass`. torch.multinomial stops at 2**24 rows."""
    import torch

    cumulative = mass.cumsum(0, dtype=torch.float64)
    return torch.searchsorted(cumulative, uniforms * cumulative[-1]).clamp_(max=len(mass) - 1)


def _uniforms(X: Tensor, seed: int, *shape: int) -> Tensor:
    import torch

    generator = torch.Generator(X.device).manual_seed(seed)
    return torch.rand(shape, generator=generator, device=X.device, dtype=torch.float64)


def _torch_afkmc2(X: Any, k: int, seed: int = 0, chain_length: int = 50) -> Result:
    X = _widened(_tensor(X))

    def pick() -> tuple[Tensor, None]:
        draws, thresholds = _uniforms(X, seed, 2, k, chain_length)
        norms = _squared_norms(X)
        # Centers are overwritten in turn, so they all start as the first.
        first = (draws[0, :1] * len(X)).long()
        centers, center_norms = X[first].repeat(k, 1), norms[first].repeat(k)
        to_first = _distances(centers[:1], center_norms[:1], X, norms)[0]
        proposal = to_first / to_first.sum() + 1 / len(X)
        candidates = _draw(proposal, draws)  # (k, chain_length)
        masses, candidate_norms = proposal[candidates], norms[candidates]
        uniforms = thresholds.tolist()
        for i in range(1, k):
            rows = X[candidates[i]]
            distances = _distances(rows, candidate_norms[i], centers[:i], center_norms[:i])
            # One wait for each center is far cheaper than a few launches for each step.
            ratios = (distances.amin(1) / masses[i]).tolist()
            state = 0
            for step in range(1, chain_length):
                if ratios[step] > uniforms[i][step] * ratios[state]:
                    state = step
            centers[i], center_norms[i] = rows[state], candidate_norms[i, state]
        return centers, None

    return _timed(X, pick)


def _torch_kmeanspp(X: Any, k: int, seed: int = 0, trials: int | None = None) -> Result:
    import torch

    X = _widened(_tensor(X))
    n_trials = greedy_trials(k) if trials is None else trials

    def pick() -> tuple[Tensor, None]:
        uniforms = _uniforms(X, seed, k, n_trials)
        norms = _squared_norms(X)
        # Indices stay one-element tensors: indexing with a 0-d tensor would wait for the device.
        first = (uniforms[0, :1] * len(X)).long()
        chosen, nearest = [first], _distances(X[first], norms[first], X, norms)
        for i in range(1, k):
            candidates = _draw(nearest[0], uniforms[i])
            nearest = _distances(X[candidates], norms[candidates], X, norms).minimum(nearest)
            if n_trials > 1:
                best = nearest.sum(1).argmin(0, keepdim=True)
                candidates, nearest = candidates[best], nearest[best]
            chosen.append(candidates)
        return X[torch.cat(chosen)], None

    return _timed(X, pick)


def _torch_labels(X: Tensor, centers: Tensor) -> Tensor:
    import torch

    # A row's own norm is the same for every center, so it cannot change the label.
    norms = _squared_norms(centers)
    blocks = X.split(max(1, _BLOCK_ELEMENTS // len(centers)))
    return torch.cat([norms.addmm(rows, centers.T, alpha=-2).argmin(1) for rows in blocks])


def _torch_assign(X: Any, centers: Any) -> Result:
    X, centers = _operands(X, centers)
    return _timed(X, lambda: (None, _torch_labels(X, centers)))


def _torch_distances(X: Any, centers: Any) -> Result:
    X, centers = _operands(_widened(_tensor(X)), centers)

    def measure() -> tuple[None, None]:
        _distances(X, _squared_norms(X), centers, _squared_norms(centers))
        return None, None

    return _timed(X, measure)


def _torch_lloyd(X: Any, centers: Any, iterations: int) -> Result:
    X, start = _operands(X, centers)

    def iterate() -> tuple[Tensor, Tensor]:
        centers, wide = start, _widened(X)
        ones = wide.new_ones(len(X), 1)
        for _ in range(iterations):
            labels = _torch_labels(X, centers)
            sums = wide.new_zeros(centers.shape).index_add_(0, labels, wide)
            # torch.bincount would wait for the device, to size its output.
            counts = wide.new_zeros(len(centers), 1).index_add_(0, labels, ones)
            centers = (sums / counts).to(X.dtype).where(counts > 0, centers)
        return centers, _torch_labels(X, centers)

    return replace(_timed(X, iterate), n_iter=iterations)


def _cuml_model(k: int, **options: Any) -> Any:
    from cuml.cluster import KMeans

    return KMeans(n_clusters=k, n_init=1, output_type="cupy", **options)


def _cuml_timed_fit(model: Any, X: Tensor) -> Result:
    result = _timed(X, lambda: (model.fit(X).cluster_centers_, model.labels_))
    return replace(result, n_iter=int(model.n_iter_))


def _cuml_assign(X: Any, centers: Any) -> Result:
    X, centers = _operands(_widened(_tensor(X)), centers)
    # Only a fitted model predicts, and fitting to the centers leaves them in place.
    model = _cuml_model(len(centers), init=centers.cpu().numpy(), max_iter=1).fit(centers)
    return _timed(X, lambda: (None, model.predict(X)))


def _cuml_lloyd(X: Any, centers: Any, iterations: int) -> Result:
    X, centers = _operands(_widened(_tensor(X)), centers)
    # It needs a positive tolerance.
    model = _cuml_model(len(centers), init=centers.cpu().numpy(), max_iter=iterations, tol=1e-30)
    return _cuml_timed_fit(model, X)


def _cuml_fit(X: Any, k: int, seed: int = 0, max_iter: int = 300, *, init: str) -> Result:
    model = _cuml_model(k, init=init, max_iter=max_iter, random_state=seed)
    return _cuml_timed_fit(model, _widened(_tensor(X)))


def _flash_labeler() -> Callable[[Tensor, Tensor], Tensor]:
    # From the submodule, since the package's own names fall back to torch without a word.
    from flash_kmeans.assign_euclid_triton import euclid_assign_triton

    def labels(X: Tensor, centers: Tensor) -> Tensor:
        norms = _widened(X.norm(dim=1)).square()
        return euclid_assign_triton(X[None], centers[None], norms[None])[0]

    return labels


def _flash_assign(X: Any, centers: Any) -> Result:
    X, centers = _operands(X, centers)
    labels = _flash_labeler()
    return _timed(X, lambda: (None, labels(X, centers)))


def _flash_lloyd(X: Any, centers: Any, iterations: int) -> Result:
    from flash_kmeans.kmeans_triton_impl import batch_kmeans_Euclid

    X, centers = _operands(X, centers)
    labels = _flash_labeler()
    start = centers[None].clone()  # Some versions use it as a work buffer.

    def iterate() -> tuple[Tensor, Tensor]:
        _, final, _ = batch_kmeans_Euclid(
            X[None], len(centers), max_iters=iterations, tol=0.0, init_centroids=start
        )
        # The labels that it returns are those from before the last move.
        return final[0], labels(X, final[0])

    return replace(_timed(X, iterate), n_iter=iterations)


_TF32 = "Triton multiplies float32 as TF32, so close calls can get another label"

PEERS: dict[str, tuple[Peer, ...]] = {
    "afkmc2": (Peer("torch loop", "torch", _torch_afkmc2),),
    "kmeanspp": (Peer("torch loop", "torch", partial(_torch_kmeanspp, trials=1)),),
    "greedy": (Peer("torch loop", "torch", _torch_kmeanspp),),
    "assign": (
        Peer("torch loop", "torch", _torch_assign),
        Peer("cuML", "cuml", _cuml_assign),
        Peer("flash-kmeans", "flash_kmeans", _flash_assign, _TF32),
    ),
    "lloyd": (
        Peer("torch loop", "torch", _torch_lloyd),
        Peer("cuML", "cuml", _cuml_lloyd),
        Peer("flash-kmeans", "flash_kmeans", _flash_lloyd, _TF32),
    ),
    "distances": (Peer("torch loop", "torch", _torch_distances),),
    # cuML cannot seed without iterating, so its seeders are compared as part of a whole fit.
    "fit": (
        Peer("cuML (k-means||)", "cuml", partial(_cuml_fit, init="scalable-k-means++")),
        Peer("cuML (k-means++)", "cuml", partial(_cuml_fit, init="k-means++")),
    ),
}

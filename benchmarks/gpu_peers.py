"""The GPU peers: plain torch loops, and cuML and flash-kmeans where they are installed.

Tasks, arguments and results are those of `benchmarks.peers`. X and the centers are torch tensors,
and the work runs where they live.

The seeders compute in float32 or float64. `assign` and `lloyd` multiply half precision as it is,
for its speed, so float16 rows need squared norms below 65,504. TF32 is left as the caller set it.
"""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from benchmarks import datasets
from benchmarks.peers import LLOYD_ITERATIONS, TOP, Peer, greedy_trials
from benchmarks.timing import WATCHED_GPUS, Result, timed, timed_only

if TYPE_CHECKING:
    from torch import Tensor

DEVICE = "cuda"
MAX_HOST_VALUES = 128_000_000
# Large enough to hide the launches, and small enough to fit beside X.
_BLOCK_ELEMENTS = 1 << 28


def load(name: str, n: int, dtype: str) -> Tensor:
    """A data set on the GPU. A large one is noisy copies of a part, made there to save time."""
    import cupy
    import torch

    WATCHED_GPUS[:] = [cupy.cuda.Device()]
    real = min(n, MAX_HOST_VALUES // datasets.load(name, 1).shape[1])
    part = torch.as_tensor(datasets.load(name, real), device=DEVICE).float()
    X = part.new_empty((n, part.shape[1]), dtype=getattr(torch, dtype))
    torch.manual_seed(0)
    for i, rows in enumerate(X.split(real)):
        rows.copy_(part[: len(rows)] + (4 * torch.randn_like(part[: len(rows)]) if i else 0))
    return X


def _widened(X: Tensor) -> Tensor:
    import torch

    return X if X.dtype == torch.float64 else X.float()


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


def _torch_afkmc2(X: Tensor, k: int, seed: int = 0, chain_length: int = 50) -> Result:
    X = _widened(X)

    def pick() -> Tensor:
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
        return centers

    return timed(pick)


def _torch_kmeanspp(X: Tensor, k: int, seed: int = 0, trials: int | None = None) -> Result:
    import torch

    X = _widened(X)
    n_trials = greedy_trials(k) if trials is None else trials

    def pick() -> Tensor:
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
        return X[torch.cat(chosen)]

    return timed(pick)


def _torch_labels(X: Tensor, centers: Tensor) -> Tensor:
    import torch

    # A row's own norm is the same for every center, so it cannot change the label.
    norms = _squared_norms(centers)
    blocks = X.split(max(1, _BLOCK_ELEMENTS // len(centers)))
    return torch.cat([norms.addmm(rows, centers.T, alpha=-2).argmin(1) for rows in blocks])


def _torch_distances(X: Tensor, centers: Tensor) -> Tensor:
    return _distances(X, _squared_norms(X), centers, _squared_norms(centers))


def _torch_top(X: Tensor, centers: Tensor) -> list[Any]:
    blocks = X.split(max(1, _BLOCK_ELEMENTS // len(centers)))
    top = min(TOP, len(centers))
    return [_torch_distances(rows, centers).topk(top, largest=False) for rows in blocks]


def _torch_lloyd(X: Tensor, start: Tensor, max_iter: int = LLOYD_ITERATIONS) -> Result:
    def iterate() -> Tensor:
        centers, wide = start, _widened(X)
        ones = wide.new_ones(len(X), 1)
        for _ in range(max_iter):
            labels = _torch_labels(X, centers)
            sums = wide.new_zeros(centers.shape).index_add_(0, labels, wide)
            # torch.bincount would wait for the device, to size its output.
            counts = wide.new_zeros(len(centers), 1).index_add_(0, labels, ones)
            centers = (sums / counts).to(X.dtype).where(counts > 0, centers)
        _torch_labels(X, centers)
        return centers

    return timed(iterate)


def _torch_fit(X: Tensor, k: int, seed: int = 0, max_iter: int = 25) -> Result:
    """faiss's number of iterations, from random rows."""
    return _torch_lloyd(X, X[(_uniforms(X, seed, k) * len(X)).long()], max_iter)


def _cuml_model(k: int, **options: Any) -> Any:
    from cuml.cluster import KMeans

    return KMeans(n_clusters=k, n_init=1, output_type="cupy", **options)


def _cuml_fit(X: Tensor, k: int, seed: int = 0, **options: Any) -> Result:
    model, X = _cuml_model(k, random_state=seed, **options), _widened(X)
    return timed(lambda: model.fit(X).cluster_centers_)


def _cuml_assign(X: Tensor, centers: Tensor) -> Result:
    centers = _widened(centers)
    # Only a fitted model predicts, and fitting to the centers leaves them in place.
    model = _cuml_model(len(centers), init=centers.cpu().numpy(), max_iter=1).fit(centers)
    return timed_only(model.predict, _widened(X))


def _cuml_lloyd(X: Tensor, centers: Tensor, max_iter: int = LLOYD_ITERATIONS) -> Result:
    init = _widened(centers).cpu().numpy()
    return _cuml_fit(X, len(centers), init=init, max_iter=max_iter, tol=1e-30)  # It refuses 0.


def _flash_labels(X: Tensor, centers: Tensor) -> Tensor:
    # From the submodule, since the package's own names fall back to torch without a word.
    from flash_kmeans.assign_euclid_triton import euclid_assign_triton

    return euclid_assign_triton(X[None], centers[None], _widened(X.norm(dim=1)).square()[None])[0]


def _flash_fit(X: Tensor, k: int, seed: int = 0, max_iter: int = 25, init: Any = None) -> Result:
    from flash_kmeans.kmeans_triton_impl import batch_kmeans_Euclid

    import_module("torch").manual_seed(seed)
    options = {"max_iters": max_iter, "tol": 0.0, "init_centroids": init}
    return timed(lambda: batch_kmeans_Euclid(X, k, **options)[1])


def _flash_lloyd(X: Tensor, centers: Tensor, max_iter: int = LLOYD_ITERATIONS) -> Result:
    # Some versions use the centers as a work buffer, and its labels are from before the last move.
    seconds, (final,), _ = _flash_fit(X[None], len(centers), 0, max_iter, centers[None].clone())
    return Result(seconds + timed_only(_flash_labels, X, final).seconds, final)


def _pinned_copy(X: Tensor, k: int, seed: int = 0) -> Result:
    """The least time in which the rows can reach the GPU."""
    return timed_only(X.clone().copy_, X.cpu().pin_memory())


_loop = partial(Peer, "torch loop", "torch")
_cuml = partial(Peer, "cuML", "cuml")
_flash = partial(Peer, "flash-kmeans", "flash_kmeans", compiles=True)  # Its float32 is TF32.
PEERS: dict[str, list[Peer]] = {
    "afkmc2": [_loop(_torch_afkmc2)],
    "kmc2": [_loop(partial(_torch_afkmc2, chain_length=200))],
    "kmeanspp": [
        _loop(partial(_torch_kmeanspp, trials=1)),
        Peer("pinned copy", "torch", _pinned_copy, usual=False),
    ],
    "greedy": [_loop(_torch_kmeanspp)],
    "assign": [
        _flash(partial(timed_only, _flash_labels)),
        _cuml(_cuml_assign),
        _loop(partial(timed_only, _torch_labels)),
    ],
    "top": [_loop(partial(timed_only, _torch_top))],
    "distances": [_loop(partial(timed_only, _torch_distances))],
    "lloyd": [_flash(_flash_lloyd), _cuml(_cuml_lloyd), _loop(_torch_lloyd)],
    "fit": [_flash(_flash_fit, usual=False, takes_ours=True), _cuml(_cuml_fit), _loop(_torch_fit)],
}

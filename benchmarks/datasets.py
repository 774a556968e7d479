"""Data for benchmarks, most of it from the photographs that scikit-image and scikit-learn ship.

Nothing is downloaded, except the DINOv2 weights for `deep_features`. Every set is seeded, and its
rows are shuffled, so any prefix is a fair sample. What is slow to make is cached in
$GPUSEED_CACHE, or else in the user's cache directory.
"""

from __future__ import annotations

import functools
import importlib.util
import math
import os
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

REAL_SIFT_ROWS = 1_000_000
MAX_PATCH_DIMENSION = 1536
DEEP_MODEL = "facebook/dinov2-small"

# Named one by one: the same folders hold drawings and test charts, and change between releases.
_PHOTOGRAPHS = {
    "skimage": (
        "data/astronaut.png",
        "data/brick.png",
        "data/camera.png",
        "data/chelsea.png",
        "data/coffee.png",
        "data/coins.png",
        "data/grass.png",
        "data/gravel.png",
        "data/hubble_deep_field.jpg",
        "data/ihc.png",
        "data/moon.png",
        "data/motorcycle_left.png",
        "data/motorcycle_right.png",
        "data/page.png",
        "data/rocket.jpg",
        "data/text.png",
    ),
    "sklearn": ("datasets/images/china.jpg", "datasets/images/flower.jpg"),
}
_CACHE_VERSION = 1  # Raise it when a change here alters the rows of a cached part.
_BLOCK_ROWS = 1 << 16


def load(name_or_path: str | os.PathLike[str], n: int | None = None) -> Any:
    """Return n rows of a data set, such as "sift" or "patches-48", or of a .npy or .npz file.

    Without `n`, a file gives all its rows, "sift" and "pixels" a million, and the others 50,000. A
    file keeps its dtype and comes back in C order. It may be sorted, so `n` rows of it are a seeded
    sample, not its first rows.
    """
    name = os.fspath(name_or_path)
    if name.endswith((".npy", ".npz")):
        return _read_file(Path(name), n)
    if name.startswith("ordered-"):
        return _ordered_by_class(load(name.removeprefix("ordered-"), n))
    if n is None:
        n = 1_000_000 if name in ("sift", "pixels") else 50_000
    rng = np.random.default_rng(0)
    makers: dict[str, Callable[..., Any]] = {
        "sift": sift,
        "pixels": pixels,
        "dinov2": deep_features,
        "whitened": whitened,
        "residuals": residuals,
        "blobs": blobs,
        "digits": digits,
        "tfidf": documents,
        "tfidf32": lambda n: documents(n).astype(np.float32),
        "hashed": lambda n: documents(n, 1 << 20),
        "repeated-N": lambda n, distinct: np.resize(pixels(distinct), (n, 3)),
        "patches-N": patches,
        "gaussian-N": lambda *shape: rng.standard_normal(shape, np.float32),
        "walks-N": lambda *shape: rng.standard_normal(shape, np.float32).cumsum(axis=1),
        "lognormal-N": lambda *shape: rng.lognormal(0, 2, shape).astype(np.float32),
        "student-N": lambda *shape: (0.02 * rng.standard_t(6, shape)).astype(np.float32),
    }
    if (family := re.sub(r"-\d+$", "-N", name)) not in makers:
        raise ValueError(f"unknown data set {name!r}: use {', '.join(makers)}, or a .npy or .npz")
    return makers[family](n, *map(int, name.split("-")[1:]))


def sift(n: int) -> np.ndarray:
    """Return (n, 128) float32 SIFT descriptors, whose values are integers from 0 to 255.

    The photographs give about 49,000 as they are, and random warps of them give more, up to a
    million. Rows past a million are not new descriptors: they are copies of the million, with
    each value moved at random by up to 2.
    """
    _check_count(n)
    real = _sample_of_parts("sift", _sift_part, min(n, REAL_SIFT_ROWS))
    X = np.empty((n, real.shape[1]), np.float32)
    X[: len(real)] = real
    rng = np.random.default_rng(0)
    for start in range(len(real), n, _BLOCK_ROWS):
        copies = real[np.arange(start, min(start + _BLOCK_ROWS, n)) % len(real)]
        jitter = rng.integers(-2, 3, copies.shape, dtype=np.int16)
        X[start : start + len(copies)] = np.clip(copies + jitter, 0, 255)
    return X


def pixels(n: int) -> np.ndarray:
    """Return (n, 3) float32 RGB values of the color photographs, with their many duplicates."""
    return patches(n, 3)


def patches(n: int, d: int) -> np.ndarray:
    """Return (n, d) float32 patches of the color photographs, with values from 0 to 255.

    A row is the first d values of the smallest square RGB patch that has as many: 16 x 16 pixels
    for d = 768. Patches overlap. A position repeats only once all three million have been used.
    """
    _check_count(n)
    if not 1 <= d <= MAX_PATCH_DIMENSION:
        raise ValueError(f"d must be from 1 to {MAX_PATCH_DIMENSION}, got {d}")
    side = math.ceil(math.sqrt(d / 3))
    windows = [
        np.lib.stride_tricks.sliding_window_view(image, (side, side, 3))[:, :, 0]
        for image in _color_photographs()
    ]
    counts = [window.shape[0] * window.shape[1] for window in windows]
    starts = np.cumsum([0, *counts])
    positions = np.resize(np.random.default_rng(0).permutation(starts[-1]), n)

    X = np.empty((n, d), np.float32)
    for window, start, stop in zip(windows, starts[:-1], starts[1:], strict=True):
        rows = np.flatnonzero((start <= positions) & (positions < stop))
        y, x = np.divmod(positions[rows] - start, window.shape[1])
        X[rows] = window[y, x].reshape(len(rows), 3 * side * side)[:, :d]
    return X


def deep_features(n: int) -> np.ndarray:
    """Return (n, 384) float32 DINOv2 patch tokens of warped crops of the photographs.

    Needs torch and transformers, and downloads the model on first use.
    """
    _check_count(n)
    return _sample_of_parts("dinov2", _deep_part, n)


def whitened(n: int) -> np.ndarray:
    """Return the deep features as DeepCluster prepares them: 256 whitened columns, length 1."""
    X = deep_features(n)
    X -= X.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(X[:50_000].T))
    X = X @ (axes[:, -256:] / np.sqrt(variances[-256:])).astype(np.float32)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def residuals(n: int) -> np.ndarray:
    """Return what 256 centers leave of SIFT rows, which a residual quantizer clusters next."""
    from sklearn.cluster import KMeans

    X = sift(n)
    model = KMeans(256, init=X[:256], max_iter=10).fit(X[:50_000])
    return X - model.cluster_centers_[model.predict(X)]


def blobs(n: int) -> np.ndarray:
    """Return 300 Gaussian blobs in 32 columns, far from 0, whose sizes span 1 to 10,000."""
    rng = np.random.default_rng(0)
    shares = np.geomspace(1, 1e-4, 300)
    means = 1000 + 6 * rng.standard_normal((300, 32))
    labels = rng.choice(300, n, p=shares / shares.sum())
    return (means[labels] + rng.standard_normal((n, 32))).astype(np.float32)


def digits(n: int) -> np.ndarray:
    """Return up to 1,797 of scikit-learn's 8 x 8 handwritten digits."""
    from sklearn.datasets import load_digits

    return np.random.default_rng(0).permutation(load_digits().data)[:n].astype(np.float32)


def documents(n: int, columns: int = 30_000) -> Any:
    """Return sparse TF-IDF rows, of Zipf-distributed common words and those of one of 50 topics."""
    import scipy.sparse
    from sklearn.feature_extraction.text import TfidfTransformer

    rng, vocabulary, length = np.random.default_rng(0), 30_000, 80
    zipf = 1 / np.arange(1, vocabulary + 1)
    words = rng.choice(vocabulary, (n, length), p=zipf / zipf.sum())
    topics = np.stack([rng.permutation(vocabulary) for _ in range(50)])
    words[:, : length // 4] = topics[rng.integers(50, size=(n, 1)), words[:, : length // 4]]
    places = rng.choice(columns, vocabulary, replace=False).astype(np.int32)
    counts = (
        np.ones(words.size),
        (np.arange(n, dtype=np.int32).repeat(length), places[words.ravel()]),
    )
    return TfidfTransformer().fit_transform(scipy.sparse.csr_array(counts, (n, columns)))


def cache_directory() -> Path:
    """Return the folder that holds the cached parts. It is safe to delete."""
    if chosen := os.environ.get("GPUSEED_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuseed"


def _ordered_by_class(X: np.ndarray) -> np.ndarray:
    """Return one class after another, where the classes are a coarse clustering."""
    from sklearn.cluster import KMeans

    return X[np.argsort(KMeans(10, init=X[:10], max_iter=10).fit_predict(X), kind="stable")]


def _check_count(n: int) -> None:
    if n < 1:
        raise ValueError(f"n must be at least 1, got {n}")


def _read_file(path: Path, n: int | None) -> np.ndarray:
    X = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(X, np.lib.npyio.NpzFile):
        with X as archive:
            if "X" not in archive.files and len(archive.files) != 1:
                raise ValueError(f'{path} holds {archive.files}: expected "X" or a single array')
            X = archive["X" if "X" in archive.files else archive.files[0]]
    if X.ndim != 2:
        raise ValueError(f"{path} has shape {X.shape}: expected (n, d)")
    if n is not None and not 1 <= n <= len(X):
        raise ValueError(f"n must be from 1 to the {len(X):,} rows of {path}, got {n:,}")
    if n is not None and n < len(X):
        X = X[np.random.default_rng(0).choice(len(X), n, replace=False)]
    # A mapped file would charge its page faults to whichever library is timed first.
    return np.array(X, order="C")


def _sample_of_parts(name: str, make_part: Callable[[int], np.ndarray], n: int) -> np.ndarray:
    """Return n shuffled rows of parts 0, 1, ..., making no more parts than n needs."""
    parts: list[np.ndarray] = []
    while sum(map(len, parts)) < n:
        path = cache_directory() / f"{name}-v{_CACHE_VERSION}-{len(parts):03d}.npy"
        if not path.exists():
            _save_atomically(path, make_part(len(parts)))
        parts.append(np.load(path, allow_pickle=False))
    rows = np.concatenate(parts)
    return rows[np.random.default_rng(0).permutation(len(rows))[:n]]


def _save_atomically(path: Path, array: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / path.name
        np.save(draft, array)
        draft.replace(path)


@functools.cache
def _photographs() -> list[np.ndarray]:
    """Return the photographs as (height, width, 3) uint8 RGB arrays."""
    from PIL import Image

    images = []
    for package, names in _PHOTOGRAPHS.items():
        # Only the files are needed, and importing these packages takes seconds.
        spec = importlib.util.find_spec(package)
        if spec is None or spec.origin is None:
            raise ImportError("the photographs come with scikit-image and scikit-learn")
        for name in names:
            with Image.open(Path(spec.origin).parent / name) as image:
                images.append(np.asarray(image.convert("RGB")))
    return images


def _color_photographs() -> list[np.ndarray]:
    return [image for image in _photographs() if (image[..., 0] != image[..., 1]).any()]


def _warp(image: np.ndarray, rng: np.random.Generator, crop: int | None = None) -> np.ndarray:
    """Return a random affine view of the image: all of it, or `crop` pixels square at any place."""
    import cv2

    height, width = image.shape[:2]
    extent = np.array([width, height])
    size = extent if crop is None else np.array([crop, crop])
    focus = extent * (0.5 if crop is None else rng.uniform(0.2, 0.8, 2))

    def rotation() -> np.ndarray:
        angle = rng.uniform(0, 2 * np.pi)
        return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])

    # SIFT is built to ignore turns and zooms. The uneven stretch is what makes new descriptors.
    zoom, stretch = rng.uniform(0.7, 1.2), rng.uniform(1.1, 1.5)
    linear = rotation() @ np.diag([zoom * stretch, zoom / stretch]) @ rotation()
    matrix = np.column_stack([linear, size / 2 - linear @ focus])
    return cv2.warpAffine(image, matrix, size.tolist(), borderMode=cv2.BORDER_REFLECT_101)


def _sift_part(part: int) -> np.ndarray:
    """Return the uint8 descriptors of one view of every photograph. Part 0 is unwarped."""
    import cv2

    rng = np.random.default_rng(part)
    images = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in _photographs()]
    if part > 0:
        images = [_warp(image, rng) for image in images]

    def describe(image: np.ndarray) -> np.ndarray | None:
        # A quarter of the default threshold keeps more descriptors for the same work.
        return cv2.SIFT.create(contrastThreshold=0.01).detectAndCompute(image, None)[1]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = [rows for rows in pool.map(describe, images) if rows is not None]
    return np.concatenate(found).astype(np.uint8)


@functools.cache
def _deep_model() -> Any:
    from transformers import AutoModel

    return AutoModel.from_pretrained(DEEP_MODEL).eval()


def _deep_part(part: int) -> np.ndarray:
    """Return the 256 patch tokens of each of two crops of every photograph."""
    import torch

    rng = np.random.default_rng(part)
    crops = np.stack([_warp(image, rng, crop=224) for image in _photographs() * 2])
    # The model was trained on images standardized with ImageNet's channel statistics.
    standardized = (crops / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    images = torch.from_numpy(standardized).float().permute(0, 3, 1, 2)
    model = _deep_model()
    with torch.inference_mode():
        # Token 0 describes the whole image, not a patch.
        tokens = [model(batch).last_hidden_state[:, 1:] for batch in images.split(4)]
    return torch.cat(tokens).flatten(0, 1).numpy()

"""A product quantizer: one codebook for each group of columns, all trained in one call."""

import numpy as np

import gpuseed


def subvectors(X, groups):
    """(n, d) rows as a (groups, n, d / groups) view."""
    return X.reshape(len(X), groups, -1).swapaxes(0, 1)


def train(X, groups, k=256):
    batch = subvectors(X, groups)
    return gpuseed.kmeans(batch, k, max_iter=25, compute_labels=False, random_state=0).centers


def encode(X, codebooks):
    labels, _ = gpuseed.assign(subvectors(X, len(codebooks)), codebooks)
    return labels.T.astype(np.uint8)


def decode(codes, codebooks):
    return codebooks[np.arange(len(codebooks)), codes].reshape(len(codes), -1)


if __name__ == "__main__":
    X = np.random.default_rng(0).standard_normal((4000, 16), np.float32)
    codebooks = train(X, groups=4)
    codes = encode(X, codebooks)
    error = np.square(X - decode(codes, codebooks)).mean()
    print(f"{codes.shape[1]} bytes a row, with a mean squared error of {error:.3f}")

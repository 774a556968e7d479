"""Starts the codebooks of a multi-head, residual vector quantizer from a batch of activations."""

import torch

import gpuseed


def quantize(x, codebooks):
    """(heads, n, d) vectors as their nearest codes among each head's own."""
    labels, _ = gpuseed.assign(x, codebooks)
    return torch.take_along_dim(codebooks, labels[..., None], dim=1)


def residual_codebooks(x, k, stages, init="random"):
    """With few vectors for each code, k-means++ spends codes on outliers that new data lacks."""
    codebooks = []
    for stage in range(stages):
        seed = stage * len(x)  # Head h takes the seed after head h - 1.
        fit = gpuseed.kmeans(x, k, init=init, algorithm="lloyd", max_iter=10, random_state=seed)
        codebooks.append(fit.centers)
        x = x - torch.take_along_dim(fit.centers, fit.labels[..., None], dim=1)
    return codebooks


def residual_error(x, codebooks):
    for stage in codebooks:
        x = x - quantize(x, stage)
    return x.square().mean().item()


if __name__ == "__main__":
    torch.manual_seed(0)
    activations = torch.randn(2, 1024, 4 * 16)  # Two batches of tokens, for 4 heads.
    first, second = activations.unflatten(2, (4, 16)).transpose(1, 2)
    codebooks = residual_codebooks(first, k=256, stages=4)
    print(f"Mean squared error on the next batch: {residual_error(second, codebooks):.3f}")

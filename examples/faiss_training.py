"""Seeds faiss's k-means, and trains the coarse quantizer of an IVF index."""

import faiss
import numpy as np

import gpuseed

rng = np.random.default_rng(0)
n, d, k = 20_000, 32, 64
shares = 1 / np.arange(1, k + 1)
blobs = rng.choice(k, n, p=shares / shares.sum())
X = (rng.normal(0, 10, (k, d))[blobs] + rng.normal(size=(n, d))).astype(np.float32)


def cost(centers: np.ndarray) -> float:
    return float(gpuseed.assign(X, centers)[1].mean())


plain = faiss.Kmeans(d, k, niter=10, seed=0)
plain.train(X)
print("faiss init:", cost(plain.centroids))

# faiss takes NumPy float32 seeds, which float32 input gives. By default it trains on 256 rows a
# center, which can leave a rare seed without any.
seeded = faiss.Kmeans(d, k, niter=10, max_points_per_centroid=n)
seeded.train(X, init_centroids=gpuseed.kmeanspp(X, k, random_state=0))
print("gpuseed init:", cost(seeded.centroids))

# faiss runs no Lloyd steps on a quantizer that is already full, so give it finished centers.
quantizer = faiss.IndexFlatL2(d)
result = gpuseed.kmeans(X, k, max_iter=10, random_state=0)
quantizer.add(result.centers)
index = faiss.IndexIVFFlat(quantizer, d, k)
index.train(X)
index.add(X)
print("IVF centers:", cost(quantizer.reconstruct_n(0, k)))

queries = X[:200] + rng.normal(size=(200, d)).astype(np.float32)
print("IVF recall:", np.mean(index.search(queries, 1)[1] == faiss.knn(queries, X, 1)[1]))

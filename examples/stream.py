"""Clusters a stream that arrives one class after another, and resumes from a pickle midway."""

import pickle

import numpy as np

import gpuseed

rng = np.random.default_rng(0)
k, d = 50, 16
X = (rng.normal(0, 10, (k, d)).repeat(400, axis=0) + rng.normal(size=(k * 400, d))).astype("f4")
batches = np.split(X, 20)

model = gpuseed.KMeans(k, random_state=0)
for batch in batches[:10]:
    model.partial_fit(batch)
saved = pickle.dumps(model)

model = pickle.loads(saved)
for batch in batches[10:]:
    model.partial_fit(batch)

print("stream:", -model.score(X) / len(X))
print("all rows at once:", gpuseed.kmeans(X, k, random_state=0).inertia / len(X))

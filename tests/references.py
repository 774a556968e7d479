"""Plain sequential algorithms, which define what every fast path must return."""

import itertools
import math

import numpy as np

FIRST, CHAINS, REJECTION, SAMPLE, TRIALS = range(5)


def philox(counter, key):
    (c0, c1, c2, c3), (k0, k1), low = counter, key, 0xFFFFFFFF
    for _ in range(10):
        first, second = 0xD2511F53 * c0, 0xCD9E8D57 * c2
        c0, c1, c2, c3 = second >> 32 ^ c1 ^ k0, second & low, first >> 32 ^ c3 ^ k1, first & low
        k0, k1 = (k0 + 0x9E3779B9) & low, (k1 + 0xBB67AE85) & low
    return c0, c1, c2, c3


def invert(masses, u):
    ends = np.cumsum(masses)
    return int(np.searchsorted(ends, u * ends[-1], side="right"))


class Seeding:
    """The centers so far, every row's D², and its bound as of the last pass."""

    def __init__(self, X, k, seed, weights=None, max_rejections=None):
        self.X, self.k, self.fixed_rejections = np.asarray(X, np.float64), k, max_rejections
        self.w = np.ones(len(X)) if weights is None else np.asarray(weights, np.float64)
        self.key = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
        self.generation, self.bounds = 0, None
        self.indices, self.d2 = [], np.full(len(X), np.inf)
        self.add(invert(self.w, self.uniforms(FIRST, 0)[0]))

    def uniforms(self, purpose, address, generation=None):
        generation = self.generation if generation is None else generation
        counter = address & 0xFFFFFFFF, address >> 32, generation, purpose
        a, b, c, d = philox(counter, (self.key & 0xFFFFFFFF, self.key >> 32))
        return ((a << 32 | b) >> 11) / 2**53, ((c << 32 | d) >> 11) / 2**53

    def add(self, row):
        self.indices.append(row)
        self.d2 = np.minimum(self.d2, ((self.X - self.X[row]) ** 2).sum(axis=1))

    def rebuild(self):
        self.bounds, self.generation = self.d2, self.generation + 1

    def max_rejections(self):
        n, d, missing = np.count_nonzero(self.w), self.X.shape[1], self.k - len(self.indices)
        least = 32 if len(self.indices) >= max(128, n // 4) else 256
        work = (len(self.indices) + 32) * (d + 16)
        balanced = int(n * (work / (work + 16_000)) // missing)
        return self.fixed_rejections or max(least, min(balanced, 2**23 // (d + 8)))

    def density(self, bound):
        return 0.5 * bound / (self.w @ self.bounds) + 0.5 / self.w.sum()

    def chain_step(self, step):
        """The draw `step` steps before the chain's end, its ratio w·D²/q, and a uniform number."""
        pick, u = self.uniforms(CHAINS, len(self.indices) << 32 | step)
        if self.bounds is None:
            y = invert(self.w, pick)
            return y, self.d2[y], u
        y = invert(self.w * self.bounds, 2 * pick) if pick < 0.5 else invert(self.w, 2 * pick - 1)
        return y, self.d2[y] / self.density(self.bounds[y]), u

    def stream(self, purpose, start):
        """Candidates ∝ w·bound, and whether each passes the test against D² as it then is."""
        for position in itertools.count(start):
            pick, u = self.uniforms(purpose, position)
            y = invert(self.w * self.bounds, pick)
            yield y, self.d2[y] > u * self.bounds[y]


def chain(s, m):
    """The inner loop of the paper's Algorithm 1."""
    x, ratio_x, _ = s.chain_step(m - 1)
    for step in reversed(range(m - 1)):
        y, ratio_y, u = s.chain_step(step)
        if ratio_y > u * ratio_x:
            x, ratio_x = y, ratio_y
    return x


def endless_chain(s):
    """Any chain that includes a step which every state accepts has the endless chain's end."""
    while True:
        ceiling = s.density(s.bounds[s.w > 0]) ** -1 * s.bounds[s.w > 0]
        for step in range(s.max_rejections()):
            _, ratio, u = s.chain_step(step)
            if ratio > u * ceiling.max():
                return chain(s, step + 10)
        s.rebuild()


def afkmc2(s, m, make_pass=True):
    if make_pass:
        s.rebuild()
    while len(s.indices) < s.k:
        x = chain(s, m) if m else endless_chain(s)
        if s.d2[x] == 0:
            s.rebuild()
            x = endless_chain(s)
        s.add(x)
    return s.indices


def rejection(s):
    while len(s.indices) < s.k:
        s.rebuild()
        rejected = 0
        for y, accepted in s.stream(REJECTION, 0):
            if accepted:
                s.add(y)
            rejected = 0 if accepted else rejected + 1
            if len(s.indices) == s.k or rejected == s.max_rejections():
                break
    return s.indices


def greedy_sample(s, phase, size):
    stream = s.stream(SAMPLE, phase << 40)
    sample = [y for y, accepted in itertools.islice(stream, size) if accepted]
    if len(sample) * max(8 * size, np.count_nonzero(s.w) // 4) < size * size:
        s.rebuild()
        return greedy_sample(s, phase, size)
    sample += itertools.islice((y for y, accepted in stream if accepted), size - len(sample))
    return np.array(sample)


def nearby_cells(s, sample, cells):
    """Each row's cell, and for each cell whether each other one is among its nearest."""
    centers = s.X[s.indices]
    ranks = distances(centers, centers).argsort(axis=1, kind="stable").argsort(axis=1)
    return distances(s.X[sample], centers).argmin(axis=1), ranks < cells


def greedy(s, trials=None, least_sample_centers=128, cells=64):
    s.rebuild()
    for phase in itertools.count(1):
        if (done := len(s.indices)) == s.k:
            return s.indices
        size = 32 * max(min(s.k, max(2 * done, 16)), least_sample_centers)
        local = done >= 2 * cells
        whole = size * (2 if local else 1) >= np.count_nonzero(s.w)
        end = min(s.k, 2 * max(done, cells if whole else 8))
        sample = np.arange(len(s.X)) if whole else greedy_sample(s, phase, size)
        stale = d2 = s.d2[sample]
        weights = s.w if whole else 1 / stale
        labels, is_near = nearby_cells(s, sample, cells if local else done)
        count = trials or (2 + int(math.log(s.k))) * (1 if whole else 2) * (2 if local else 1)
        draws = (s.uniforms(TRIALS, (phase << 40) + i, generation=0) for i in itertools.count())
        while len(s.indices) < end and weights @ d2 > weights @ stale / 2:
            gains, lowered = {}, {}
            for _ in range(count):
                for pick, u in draws:
                    i = invert(weights * stale, pick)
                    if d2[i] > u * stale[i]:
                        break
                to_it = ((s.X[sample] - s.X[sample[i]]) ** 2).sum(axis=1)
                lowered[i] = np.where(is_near[labels[i], labels], np.minimum(d2, to_it), d2)
                saved = weights * (d2 - lowered[i])
                gains[i] = saved.sum() - (0 if whole else saved[i])
            best = max(gains, key=gains.get)
            s.add(int(sample[best]))
            d2 = lowered[best]


def distances(X, centers):
    X, centers = np.asarray(X, np.float64), np.asarray(centers, np.float64)
    return np.stack([((X - center) ** 2).sum(axis=1) for center in centers], axis=1)


def lloyd(X, centers, iterations, weights=None):
    """Plain float64 Lloyd: centers and labels. No cluster may become empty."""
    X = np.asarray(X, np.float64)
    weights = np.ones(len(X)) if weights is None else weights
    for _ in range(iterations):
        labels = distances(X, centers).argmin(axis=1)
        members = [labels == j for j in range(len(centers))]
        centers = np.array([np.average(X[m], axis=0, weights=weights[m]) for m in members])
    return centers, distances(X, centers).argmin(axis=1)


def kmeanspp_probabilities(X, k, weights):
    """The probability of every sequence of k rows under classical k-means++."""
    d2, table = distances(X, X), {}
    for sequence in itertools.permutations(range(len(X)), k):
        masses = [weights] + [weights * d2[:, sequence[:i]].min(axis=1) for i in range(1, k)]
        table[sequence] = math.prod(m[y] / m.sum() for m, y in zip(masses, sequence, strict=True))
    return table

"""The model in short, obvious NumPy: the twin that the core is tested against."""

import numpy as np
from scipy import sparse
from scipy.special import softmax

NONE, BEFORE, AFTER, SYMMETRIC = range(4)


def locate(features):
    """Each point's simplex: vertex coordinates (k, N, k) and barycentric weights (k, N)."""
    d, n = features.shape
    k = d + 1
    j = np.arange(1, k)
    g = features.astype("f4") * (k * np.sqrt(2 / 3) / np.sqrt(j * (j + 1))).astype("f4")[:, None]
    e = np.zeros((k, n), "f4")
    e[:d] = np.cumsum(g[::-1], axis=0)[::-1]
    e[1:] -= j.astype("f4")[:, None] * g
    z = np.rint(e / np.float32(k))
    residuals = e - k * z
    rank = np.argsort(np.argsort(-residuals, axis=0, kind="stable"), axis=0) + z.sum(0, int)
    z, residuals = z.astype(int) - rank // k, residuals + k * (rank // k)
    rank %= k
    s = np.empty((k, n))
    np.put_along_axis(s, d - rank, residuals / k, axis=0)
    weights = np.vstack([1 - (s[-1] - s[0]), np.diff(s, axis=0)])
    return np.stack([(k * z + m - k * (rank > d - m)).T for m in range(k)]), weights


class Filter:
    """The normalized lattice filter over `features` (d, N), in float64."""

    def __init__(self, features, normalization=SYMMETRIC):
        d, n = features.shape
        k = d + 1
        corners, weights = locate(features)
        weights = weights.clip(0)  # Far from zero, rounding can leave a point outside its simplex.
        # A vertex is known by a random mix of its coordinates, modulo 2^64, which sorts quickly.
        mix = np.random.default_rng(0).integers(2**63, size=k)
        vertices, ids = np.unique(corners @ mix, return_inverse=True)
        self.num_vertices = m = len(vertices)
        splat = sparse.csr_array((weights.ravel(), (ids.ravel(), np.tile(np.arange(n), k))), (m, n))
        self.factors = [splat]
        for step in k * np.eye(k, dtype=int) - 1:
            _, *pairs = np.intersect1d(vertices + step @ mix, vertices, True, return_indices=True)
            half = sparse.csr_array((np.full(len(pairs[0]), 0.5), pairs), (m, m))
            self.factors.append(sparse.identity(m) + half + half.T)
        self.factors.append(splat.T / (1 + 2.0**-d))
        self.before = self.after = 1.0
        total = self(np.ones((1, n)))
        self.before = total ** -{BEFORE: 1, SYMMETRIC: 0.5}.get(normalization, 0)
        self.after = total ** -{AFTER: 1, SYMMETRIC: 0.5}.get(normalization, 0)

    def __call__(self, values):
        values = (values * self.before).T
        for factor in self.factors:
            values = factor @ values
        return values.T * self.after


def grid_features(shape, width, image=None, colour_width=1):
    """Coordinates over `width`, last axis first, then `image`'s last axis over `colour_width`."""
    features = np.indices(shape, "f4")[::-1].reshape(len(shape), -1) / np.float32(width)
    if image is None:
        return features
    colours = image.reshape(features.shape[1], -1).T.astype("f4") / np.float32(colour_width)
    return np.vstack([features, colours])


def mean_field_logits(logits, terms, iterations):
    """The last Z, for `logits` (L, N) and `terms` as (Filter, mu) with mu an (L, L) matrix."""
    z = logits = logits.astype("f8")
    for _ in range(iterations):
        q = softmax(z, axis=0)
        z = logits - sum(mu @ kernel(q) for kernel, mu in terms)
    return z


def mean_field(logits, terms, iterations):
    return softmax(mean_field_logits(logits, terms, iterations), axis=0)

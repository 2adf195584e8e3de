"""A realistic task for each library. None of them uses warmjit.

`python tasks.py NAME FILE` runs one task, and saves its results. With a third argument, every numba
function of the library gets `cache=True`, which is the best that numba's own cache can do.
"""

import sys

import numpy as np


def stumpy(random):
    """Compute the matrix profile of a random walk, and the distances to one query."""
    import stumpy

    series = random.normal(size=2000).cumsum()
    profile = stumpy.stump(series, m=50)
    distances = stumpy.mass(series[100:150], series)
    return profile[:, 0].astype(float), profile[:, 1].astype(int), distances


def pynndescent(random):
    """Build a nearest-neighbour index, and query it."""
    import pynndescent

    points = random.normal(size=(2000, 16)).astype(np.float32)
    index = pynndescent.NNDescent(points, n_neighbors=10, random_state=0, n_jobs=1)
    return *index.neighbor_graph, *index.query(points[:100] + np.float32(0.1), k=5)


def quantecon(random):
    """Solve a linear program and a dynamic program, and simulate a Markov chain."""
    import quantecon

    costs, uses = random.random(20), random.random((10, 20))
    program = quantecon.optimize.linprog_simplex(costs, A_ub=uses, b_ub=np.ones(10))
    chain = quantecon.tauchen(15, 0.9, 0.1)
    policy = quantecon.markov.random_discrete_dp(30, 5, beta=0.9, random_state=0).solve()
    path = chain.simulate(1000, random_state=0)
    return program.x, chain.stationary_distributions, path, policy.v, policy.sigma


def librosa(random):
    """Find the beats, the pitch and an alignment of ten seconds of sound."""
    import librosa

    sound = librosa.clicks(times=np.arange(0.5, 10, 0.5), length=220500)
    sound += 0.2 * librosa.chirp(fmin=200, fmax=400, length=sound.size)
    sound += 0.01 * random.normal(size=sound.size)
    tempo, beats = librosa.beat.beat_track(y=sound)
    pitch = librosa.yin(sound, fmin=100, fmax=800)
    features = librosa.feature.mfcc(y=sound)
    return tempo, beats, pitch, librosa.sequence.dtw(features, features[:, ::2])[1]


def sparse(random):
    """Compute products, sums and slices of sparse tensors."""
    import sparse

    a, b = (sparse.random((40, 50, 60), density=0.02, random_state=random) for _ in range(2))
    product = sparse.tensordot(a, b, axes=((1, 2), (1, 2)))
    rows = sparse.GCXS(a.reshape((40, -1)))
    results = product, (a * b + a).sum(axis=0), a[3:20:2, :, 5], rows @ rows.T
    return [each.todense() for each in results]


TASKS = {task.__name__: task for task in (stumpy, pynndescent, quantecon, librosa, sparse)}


def force_caching():
    """Turn on numba's cache for each function of the library that has a source file."""
    from numba.core.dispatcher import Dispatcher

    start = Dispatcher.__init__

    def __init__(self, py_func, *args, **kwargs):
        start(self, py_func, *args, **kwargs)
        is_the_librarys = str(py_func.__module__).partition(".")[0] == sys.argv[1]
        if is_the_librarys and not py_func.__code__.co_filename.startswith("<"):
            self.enable_caching()

    Dispatcher.__init__ = __init__


if __name__ == "__main__":
    if sys.argv[3:]:
        force_caching()
    results = TASKS[sys.argv[1]](np.random.default_rng(0))
    np.savez(sys.argv[2], *results, origin=sys.modules[sys.argv[1]].__file__)

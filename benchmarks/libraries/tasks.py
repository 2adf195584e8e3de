"""A realistic task for each library. None of them uses warmjit.

`python tasks.py NAME FILE` runs one task, and saves its results. With a third argument, every numba
function gets `cache=True`, which is the best that numba's own cache can do.
"""

import os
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


def awkward(random):
    """Find the invariant masses of pairs of particles, in events of varying length."""
    import awkward as ak
    import numba

    counts = random.poisson(3, 2000)
    columns = {name: random.normal(size=counts.sum()) for name in ("x", "y", "z")}
    events = ak.unflatten(ak.zip(columns), counts)

    @numba.njit
    def pair_masses(events, builder):
        for event in events:
            builder.begin_list()
            for i in range(len(event)):
                for j in range(i):
                    a, b = event[i], event[j]
                    builder.real(np.sqrt((a.x + b.x) ** 2 + (a.y + b.y) ** 2 + (a.z + b.z) ** 2))
            builder.end_list()
        return builder

    @numba.njit
    def leading(events):
        out = np.zeros(len(events))
        for i, event in enumerate(events):
            for particle in event:
                out[i] = max(out[i], np.hypot(particle.x, particle.y))
        return out

    masses = pair_masses(events, ak.ArrayBuilder()).snapshot()
    return ak.to_numpy(ak.flatten(masses)), leading(events)


def pytensor(random):
    """Fit a logistic regression by gradient descent, and evaluate a recurrence."""
    import pytensor
    import pytensor.tensor as pt

    x, y, w = pt.matrix("x"), pt.vector("y"), pt.vector("w")
    p = pt.sigmoid(x @ w)
    loss = -(y * pt.log(p) + (1 - y) * pt.log1p(-p)).mean() + 0.01 * (w**2).sum()
    step = pytensor.function([x, y, w], [loss, w - 0.5 * pytensor.grad(loss, w)], mode="NUMBA")
    smooth = pytensor.scan(
        lambda v, last: 0.9 * last + 0.1 * v, y, pt.zeros((), "float64"), return_updates=False
    )
    points, labels, weights = random.normal(size=(500, 8)), random.random(500).round(), np.zeros(8)
    for _ in range(50):
        value, weights = step(points, labels, weights)
    return value, weights, pytensor.function([y], smooth, mode="NUMBA")(labels)


def clifford(random):
    """Rotate vectors with a rotor, in Python and in a jitted function of multivectors."""
    import clifford
    import numba

    layout, blades = clifford.Cl(3)
    rotor = (0.3 * blades["e12"] + 0.1 * blades["e23"]).exp()

    @numba.njit
    def rotate(rotor, vector):
        return (rotor * vector * ~rotor) ^ vector

    vectors = [layout.MultiVector(row)(1) for row in random.normal(size=(50, 8))]
    return [rotate(rotor, v).value for v in vectors], (rotor * vectors[0]).inv().value


def pandas(random):
    """Compute rolling, weighted and grouped statistics with the numba engine."""
    import pandas

    def spread(window):
        return window.max() - window.min()

    def centred(values, index):
        return values - values.mean()

    frame = pandas.DataFrame({"key": random.integers(20, size=5000), "v": random.normal(size=5000)})
    groups = frame.groupby("key").v
    return (
        frame.v.rolling(30).apply(spread, raw=True, engine="numba"),
        frame.v.rolling(30).mean(engine="numba"),
        frame.v.ewm(span=10).mean(engine="numba"),
        groups.transform(centred, engine="numba"),
    )


def datashader(random):
    """Draw points and a line on a canvas, and shade the result."""
    import datashader
    import pandas

    frame = pandas.DataFrame(random.normal(size=(20000, 3)), columns=["x", "y", "v"])
    canvas = datashader.Canvas(100, 80)
    means = canvas.points(frame, "x", "y", datashader.mean("v"))
    line = canvas.line(frame[:500], "x", "y", datashader.count())
    return means.data, line.data, datashader.tf.spread(datashader.tf.shade(means)).data


def numbalsoda(random):
    """Integrate a predator and its prey from many starting points, through C function pointers."""
    import numba
    import numbalsoda

    @numba.cfunc(numbalsoda.lsoda_sig)
    def rates(t, u, du, p):
        du[0] = u[0] - u[0] * u[1]
        du[1] = u[0] * u[1] - p[0] * u[1]

    @numba.njit
    def sweep(address, starts, times):
        ends = np.empty_like(starts)
        for i in range(len(starts)):
            ends[i] = numbalsoda.lsoda(address, starts[i].copy(), times, np.ones(1))[0][-1]
        return ends

    return [sweep(rates.address, 1 + random.random((20, 2)), np.linspace(0, 20, 100))]


def numba_stats(random):
    """Evaluate the likelihood of a peak on a background, with special functions from SciPy."""
    from numba_stats import norm, poisson, t, truncexpon

    x = random.random(1000)
    density = 0.3 * norm.pdf(x, 0.5, 0.1) + 0.7 * truncexpon.pdf(x, 0.0, 1.0, 0.0, 2.0)
    return np.log(density), t.cdf(x, 3.0, 0.0, 1.0), poisson.cdf(np.arange(20.0), 5.0)


def resampy(random):
    """Resample two seconds of sound, to a lower rate and to irregular times."""
    import resampy

    sound = random.normal(size=44100)
    times = np.sort(random.random(1000))
    return resampy.resample(sound, 22050, 16000), resampy.resample_nu(sound, 22050, times)


def numbagg(random):
    """Compute moving, grouped and overall statistics of data with gaps."""
    import numbagg

    values = np.where(random.random((20, 500)) < 0.1, np.nan, random.normal(size=(20, 500)))
    groups = numbagg.group_nanmean(values, random.integers(5, size=500), axis=-1)
    moving = numbagg.move_mean(values, window=10, min_count=1)
    return numbagg.nanstd(values, axis=1), moving, groups, numbagg.ffill(values)


def galois(random):
    """Encode a message with a Reed-Solomon code, damage it, and decode it."""
    import galois

    code = galois.ReedSolomon(15, 9)
    word = code.encode(code.field(random.integers(16, size=9)))
    word[[2, 7]] += code.field([5, 11])
    return np.asarray(word), np.asarray(code.decode(word))


def vector(random):
    """Add and boost Lorentz vectors in a jitted loop."""
    import numba
    import vector

    @numba.njit
    def masses(rows):
        out = np.empty(len(rows))
        for i, row in enumerate(rows):
            a = vector.obj(pt=row[0], phi=row[1], eta=row[2], mass=0.1)
            b = vector.obj(px=row[3], py=row[4], pz=row[5], energy=5.0)
            out[i] = (a + b).boostX(beta=0.2).mass + a.deltaR(b)
        return out

    return [masses(random.random((1000, 6)))]


def antropy(random):
    """Measure the entropy and the fractal dimension of a signal."""
    import antropy

    signal = random.normal(size=1000).cumsum()
    measures = antropy.sample_entropy, antropy.higuchi_fd, antropy.detrended_fluctuation
    return [*(measure(signal) for measure in measures), antropy.lziv_complexity(signal > 0)]


#: Each task has the name of its library's module and distribution.
TASKS = {
    task.__name__: task
    for task in (
        *(stumpy, pynndescent, quantecon, librosa, sparse, awkward, pytensor, clifford, pandas),
        *(datashader, numbalsoda, numba_stats, resampy, numbagg, galois, vector, antropy),
    )
}


def force_caching():
    """Turn on numba's cache for each function that has a source file, except numba's own."""
    from numba.core.dispatcher import Dispatcher

    start = Dispatcher.__init__

    def __init__(self, py_func, *args, **kwargs):
        start(self, py_func, *args, **kwargs)
        is_numbas = str(py_func.__module__).partition(".")[0] == "numba"
        if not is_numbas and os.path.exists(py_func.__code__.co_filename):
            self.enable_caching()

    Dispatcher.__init__ = __init__


if __name__ == "__main__":
    if sys.argv[3:]:
        force_caching()
    results = TASKS[sys.argv[1]](np.random.default_rng(0))
    np.savez(sys.argv[2], *results, origin=sys.modules[sys.argv[1]].__file__)

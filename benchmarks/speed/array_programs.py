"""Functions of array expressions and NumPy calls, as numerical programs have them.

Each `f` has the word EDIT in one expression, where the benchmark writes a new number for each run.
`arguments` is a tuple to call it with, and `grid` makes an array of random numbers.
"""

PROGRAMS = {
    "heat": """
def f(u, steps):
    for _ in range(steps):
        near = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += 0.1 * (near - 4 * u[1:-1, 1:-1])
        u[0, :] = u[1, :]
        u[:, -1] = 0.0
    return u.sum() + EDIT
arguments = grid(200, 200), 10
""",
    "softmax": """
def f(x):
    out = np.empty_like(x)
    for i in range(x.shape[0]):
        powers = np.exp(x[i] - np.max(x[i]))
        out[i] = powers / np.sum(powers)
    return out.max() + EDIT
arguments = (grid(300, 300),)
""",
    "correlation": """
def f(data):
    centred = data - data.sum(axis=0) / len(data)
    spread = np.sqrt((centred * centred).sum(axis=0))
    scaled = centred / spread
    result = np.eye(data.shape[1])
    for i in range(data.shape[1] - 1):
        result[i, i + 1 :] = (scaled[:, i + 1 :].T * scaled[:, i]).sum(axis=1)
    return np.abs(result).mean() + EDIT
arguments = (grid(200, 60),)
""",
    "k-means": """
def f(points, count):
    centres = points[:count].copy()
    labels = np.zeros(len(points), np.int64)
    for _ in range(3):
        for i in range(len(points)):
            labels[i] = np.argmin(((centres - points[i]) ** 2).sum(axis=1))
        for k in range(count):
            members = points[labels == k]
            centres[k] = members.sum(axis=0) / max(len(members), 1)
    return centres.sum() + EDIT
arguments = grid(2000, 4), 8
""",
    "quantiles": """
def f(x):
    low, high = np.percentile(x, 25), np.percentile(x, 75)
    kept = x[(x > low) & (x < high)]
    return np.median(kept) + np.std(kept) + EDIT
arguments = (grid(50000),)
""",
    "histogram": """
def f(x, weights):
    counts, edges = np.histogram(x, 64)
    bins = np.clip(np.searchsorted(edges, x) - 1, 0, 63)
    totals = np.bincount(bins, weights)
    return np.cumsum(totals / np.maximum(counts, 1))[-1] + EDIT
arguments = grid(30000), grid(30000)
""",
    "n-body": """
def f(position, mass):
    force = np.zeros_like(position)
    for i in range(len(mass)):
        apart = position - position[i]
        cubes = ((apart * apart).sum(axis=1) + 0.01) ** 1.5
        force[i, :] = (apart * (mass / cubes).reshape(-1, 1)).sum(axis=0)
    return np.abs(force).max() + EDIT
arguments = grid(200, 3), grid(200)
""",
    "ranks": """
def f(x):
    order = np.argsort(x)
    ranks = np.empty(len(x))
    ranks[order] = np.arange(len(x))
    steps = np.diff(np.unique(np.round(x, 2)))
    return np.mean(ranks * x) + steps.min() + EDIT
arguments = (grid(20000),)
""",
    "resample": """
def f(times, values, count):
    even = np.linspace(times[0], times[-1], count)
    signal = np.interp(even, times, values)
    padded = np.concatenate((np.zeros(4), signal))
    sums = np.cumsum(padded)
    return np.var(sums[4:] - sums[:-4]) + EDIT
arguments = np.sort(grid(20000)), grid(20000), 50000
""",
    "shortest paths": """
def f(cost):
    path = cost.copy()
    np.fill_diagonal(path, 0.0)
    for k in range(len(path)):
        path[:] = np.minimum(path, np.expand_dims(path[:, k], 1) + path[k, :])
    return np.where(path > 0.05, path, 0.0).sum() + EDIT
arguments = (grid(90, 90),)
""",
    "convolution": """
def f(image, kernel):
    size = len(kernel)
    out = np.empty((image.shape[0] - size + 1, image.shape[1] - size + 1))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = np.sum(image[i : i + size, j : j + size] * kernel)
    return np.maximum(out, 0.0).mean() + EDIT
arguments = grid(100, 100), grid(5, 5)
""",
    "options": """
def f(price, strike, years):
    root = 0.3 * np.sqrt(years)
    d = (np.log(price / strike) + 0.065 * years) / root
    first, second = 0.5 + 0.5 * np.tanh(0.8 * d), 0.5 + 0.5 * np.tanh(0.8 * (d - root))
    call = price * first - strike * np.exp(-0.02 * years) * second
    return call[call > 0].mean() + EDIT
arguments = grid(20000) + 1, grid(20000) + 1, grid(20000) + 0.1
""",
}

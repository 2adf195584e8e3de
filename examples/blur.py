"""A separable Gaussian blur whose radius is a constant, on the CPU and on CUDA.

Run it twice, or under `warmjit profile`: the second run compiles nothing.
"""

import argparse

import numpy as np

import warmjit
from warmjit import gpu, jit

TILE = 128


@jit
def clamp(i, size):
    """Return the index nearest to `i` in an axis of this size. Both targets call it."""
    return min(max(i, 0), size - 1)


@jit(specialize=["radius"])
def blur_rows(image, weights, radius):
    """Blur each row, and transpose the result: two passes blur both ways."""
    height, width = image.shape
    out = np.empty((width, height), np.float32)
    for y in range(height):
        for x in range(width):
            total = np.float32(0)
            for k in range(2 * radius + 1):
                total += image[y, clamp(x + k - radius, width)] * weights[k]
            out[x, y] = total
    return out


@jit(specialize=["exact"])
def brightness(image, exact):
    """Return the mean, as a float or a level out of 255. The return type follows `exact`."""
    if exact:
        return np.float32(image.mean())
    return np.int32(image.mean() * 255)


@jit(target="cuda", specialize=["radius"])
def blur_rows_kernel(out, image, weights, radius):
    """Do what `blur_rows` does, on a GPU.

    Each block copies its part of one row, with the margins, into shared memory. The size of that
    array must be a constant, which `radius` is.
    """
    window = gpu.shared.array(TILE + 2 * radius, np.float32)
    width = image.shape[1]
    y, first, lane = gpu.blockIdx.y, gpu.blockIdx.x * TILE, gpu.threadIdx.x
    for i in range(lane, window.size, TILE):
        window[i] = image[y, clamp(first + i - radius, width)]
    gpu.syncthreads()
    if first + lane < width:
        total = np.float32(0)
        for k in range(2 * radius + 1):
            total += window[lane + k] * weights[k]
        out[first + lane, y] = total


def gaussian(radius):
    """Return the weights of a Gaussian filter, which add up to 1."""
    weights = np.exp(-2.0 * np.linspace(-1, 1, 2 * radius + 1) ** 2)
    return (weights / weights.sum()).astype(np.float32)


def blur_numpy(image, weights):
    """Blur with NumPy alone, to check the other two against."""
    for _ in range(2):
        padded = np.pad(image, [(0, 0), (weights.size // 2,) * 2], mode="edge")
        image = (np.lib.stride_tricks.sliding_window_view(padded, weights.size, 1) @ weights).T
    return image


def blur_cpu(image, weights):
    """Blur in both directions on the CPU."""
    radius = weights.size // 2
    return blur_rows(blur_rows(image, weights, radius), weights, radius)


def blur_gpu(image, weights):
    """Blur in both directions on the GPU."""
    source = gpu.to_device(image)
    for _ in range(2):
        height, width = source.shape
        out = gpu.device_array((width, height), np.float32)
        blur_rows_kernel[(-(-width // TILE), height), TILE](out, source, weights, weights.size // 2)
        source = out
    return source.copy_to_host()


def check(label, result, expected):
    """Fail unless `result` is close to NumPy's, and print the difference."""
    np.testing.assert_allclose(result, expected, rtol=1e-5)
    print(f"{label} matches NumPy (largest difference {abs(result - expected).max():.1e})")


def main():
    """Blur a random image at each radius, and list the cache entries that were used."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--radius", type=int, nargs="+", default=[1, 3])
    parser.add_argument("--source", action="store_true", help="show the specialized kernels")
    options = parser.parse_args()
    image = np.random.default_rng(0).random((300, 500), np.float32)
    on_gpu = gpu.is_available("cuda")
    if not on_gpu:
        print("There is no GPU here: the kernel is compiled for sm_90, but not run.")

    entries = [brightness.entry(image, True), brightness.entry(image, False)]
    print(f"brightness: {brightness(image, True):.4f}, or {brightness(image, False)} of 255")
    for radius in options.radius:
        weights = gaussian(radius)
        expected = blur_numpy(image, weights)
        check(f"radius {radius}: the CPU", blur_cpu(image, weights), expected)
        entries.append(blur_rows.entry(image, weights, radius))
        if on_gpu:
            check(f"radius {radius}: the GPU", blur_gpu(image, weights), expected)
        try:
            arch = None if on_gpu else "sm_90"
            entries.append(
                blur_rows_kernel.entry(image.T.copy(), image, weights, radius, arch=arch)
            )
        except warmjit.ConfigError as error:  # The `cuda` extra is not installed.
            print(error)

    print("Entries:")
    for entry in entries:
        kind = "cubin" if entry.cubin else "object"
        constants = ", ".join(f"{name}={value}" for name, value in entry.constants.items())
        call = f"{entry.name}({constants}) -> {entry.return_type}"
        print(f"  {entry.key[:8]}  {call:<52} {kind}, {len(entry.artifacts[kind])} bytes")
        if options.source and entry.cubin:
            print(entry.source)
    stats = warmjit.stats()
    print(f"{stats.compiles} compiles, {stats.disk_hits} hits")


if __name__ == "__main__":
    main()

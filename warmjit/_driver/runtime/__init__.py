"""The part of running a kernel that is the same on every kind of GPU.

`_api/kernel.py` takes `kernel[grid, block](*args)` through these modules:

1. `geometry` checks the subscript.
2. `bindings` substitutes device arrays for what an arena holds.
3. `arguments.borrow` makes a `views.DeviceView` of each array on a GPU. `foreign` and `dlpack`
   read the arrays of other libraries.
4. `hints` converts arguments as their annotations ask, and `lists` turns lists into arrays.
5. `devices` finds the device: that of the arrays, or of the stream, or else the chosen one.
6. `arguments.stage` works out the layout that the kernel will see. The arguments' types and failed
   guards then select an entry, which the engine returns as a `launch.Launcher`.
7. `Launcher.on` loads the code into the device. For an indirect launch, `indirect` adds the counts.
8. `LoadedKernel.start` asks `streams.route` where the work goes. If a graph is being recorded, the
   launch is added to that, in `recordings`. Otherwise `copies` uploads the host arrays, and the
   driver queues the kernel.
9. A `jobs.Job` waits, if anything has to. It raises what `faults` reads, and writes results back.

`device` defines what a driver must implement. `lifetimes` frees a driver's resources once no work
uses them, `pool` keeps some for the next launch, and `pinning` tracks pinned host memory.
`external_streams` wraps the streams of other libraries, and `callbacks` calls back from a stream.
"""

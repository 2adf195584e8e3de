"""Takes a call from its arguments to code that can run: bind, key, find, compile and load.

Start at `pipeline`, which calls the rest in this order:

1. `binding` reduces the arguments to a token, and `table` remembers what each token led to.
2. `lookup` makes the key and searches the cache folder.
3. `specialization` finds, compiles and loads. On a miss it turns to `misses`, to `substitutes` for
   other code that a GPU can run, and to `explain` for the cause.
4. `fast_path` tells the C extension that it may repeat the call.

`target` is the interface to each kind of device, and `gpu_targets` implements it for GPUs. `uses`
and `call_encoding` write the journal, `emit` reports events, and `verifying` checks stored entries.
"""

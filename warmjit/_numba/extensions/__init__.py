"""Fingerprints what is added to numba through its extension API, so that keys can cover it.

A *registration* is one overload, lowering rule, data model or the like. `registry` finds those from
outside numba, with the help of `origins`, and sorts them into two kinds:

- One for a function or type of the user's matters only to code that reaches that object. It is part
  of the object's fingerprint, and so of the key.
- A *shared* one extends something that numba already knows, and can matter to any code. It is a
  condition of the entries whose typing queries it answers. `conditions` decides which those are,
  from the `stored_queries`. `patches` makes such registrations of some monkeypatches.

`hasher` makes fingerprints, from what `parts` and `reads` find in each object and within the limits
that `purity` sets. `c_functions` describes the C functions among those objects. `order` keeps the
order of registrations the same on a hit as on a miss.

Where it matters which code runs, `volatile` watches the compile with a tracer from `tracing`, in
the places that `callbacks` helps to choose. `history` records the code that ran and the
`hidden_state` that it used. From that, `faults` tells whether the result can be stored, and
`places` says where the code at fault is.
"""

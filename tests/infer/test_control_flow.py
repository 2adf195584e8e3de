"""The values and types that branches, loops and tuples give, against numba on the CPU."""

import itertools

import numpy as np
import pytest
from support.compare import bits
from support.kernels import on_each_gpu, run_beside_numba

pytestmark = pytest.mark.usefixtures("any_gpu")


FLOW = {
    "ranges": """
t = n = 0
for i in range(a, b, 3):
    t += i
for i in range(b, a, -2):
    if i == 1:
        continue
    if i < -4:
        break
    n += 1
for i in range(2**63 - 5, 2**63 - 1, 3):
    n += 1
return t, n""",
    "types widen at loops and branches": """
s, h = 0, np.float32(0.1)
first = h * h
for i in range(a):
    h = h * h
    if i == b:
        s += 0.5
        break
    h = h + 0.25
k = np.int8(a) if b else np.uint8(a)
return s, h, first, k""",
    "a variable changes type": """
v = a
v = v / 2
v = (v, b)
while True:
    a += 1
    if a > 3:
        return v[0], v[1] + a""",
    "a loop that numba prunes": """
k = np.int32(a)
left = 0
while left > 0:
    left -= 1
    k += 1
return k, b""",
    "constants that numba sees, and others": """
p = q = r = s = t = u = np.float32(a)
one, other = 1, b
two, three = 2, 3
same, four = one, one + 3
if same > 1: p = 0.1
if two > 2: q = 0.1
if not four == 4: r = 0.1
if math.pi < 3: s = 0.1
if 2 < one < other: t = 0.1
one += 1
if one > 2: u = 0.1
return p, q, r, s, t, u""",
    "tests that numba keeps": """
v = np.float32(a)
if math.pi * 2 < 1:
    v = v * 0.5
return v + np.float32(1e-9), (a, b, 1)[:2][1], float("inf")""",
    "loops with else": """
k = np.int8(1)
for i in range(a):
    if i == b:
        k = np.float32(2)
        break
else:
    k = k + 1
while b > 0:
    b -= 4
    if b == 1:
        break
else:
    b = 100
return k, b""",
    "a value from the iteration before changes type": """
t = 0.0
for i in range(3):
    if i == 0 or i == a:
        v = i + 1
    t += v
    v = t / 8
return t, v""",
    "enumerate and zip": """
t = u = 0
for n, (i, j) in enumerate(zip(range(a, 9, 2), range(b, -4, -1)), 3):
    t += n * i - j
for n, v in enumerate((a, b, 7)):
    u += n * v
for i in range(b, a, -1 - abs(a)):
    for j in range(a, i, abs(b) + 1):
        if j == 3:
            return t, -u
        u += j
return t, u""",
    "comparing and joining tuples": """
p, q = (a, b), (2, 1)
x, y, z = p + (0.5,)
return p < q, p <= q, p == q, p != (a, b), p >= (a, 0), a in (0, b), b not in [1, 9], x + y + z""",
    "tuples": """
pair = (a, b)
if a > b:
    pair = (0.5, 1.5)
a, b = b, a
total = 0.0
for item in pair:
    total += item
return pair[a % 2], pair[-1], total, a, max(pair), min(a, b, 2)""",
}


@on_each_gpu("name", FLOW, quick=["loops with else", "enumerate and zip", "tuples"])
def test_control_flow(name):
    columns = np.array(list(itertools.product([-6, 0, 2, 5], [-3, 0, 1, 9]))).T.copy()
    ours, theirs = run_beside_numba(FLOW[name].strip(), *columns)
    assert bits(ours) == bits(theirs)

"""An operand with its own `__array_ufunc__` is handed the decorated function, by NumPy's rules."""

import pickle

import numpy as np
import pytest
from support.project import python

from warmjit import guvectorize, vectorize


def plus(a, b):
    return a + b


def total(x, out):
    out[0] = x.sum()


class Lazy:
    """Keeps the call for later, as a Dask array does."""

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        return ufunc, method, inputs, keywords


class Derived(Lazy):
    def __array_ufunc__(self, *args, **keywords):
        return "derived"


class Forbidding:
    __array_ufunc__ = None


class Wrapper:
    """Calls back with NumPy's arrays, through a pickle of what it was handed."""

    def __init__(self, array):
        self.array = array

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        arrays = [each.array if isinstance(each, Wrapper) else each for each in inputs]
        return getattr(pickle.loads(pickle.dumps(ufunc)), method)(*arrays, **keywords)


LAZY, X, AT = Lazy(), np.arange(4.0), np.array([0, 2])
CALLS = {
    "first": lambda f: f(LAZY, 1),
    "second": lambda f: f(1, LAZY, dtype=float),
    "output by position": lambda f: f(1, 2, LAZY),
    "output by keyword": lambda f: f(1, 2, out=LAZY),
    "output in a tuple": lambda f: f(1, 2, out=(LAZY,)),
    "where": lambda f: f(1, 2, out=X, where=LAZY),
    "reduce": lambda f: f.reduce(LAZY, 0, None, X),
    "accumulate": lambda f: f.accumulate(LAZY, 1),
    "reduceat": lambda f: f.reduceat(LAZY, AT, 0),
    "outer": lambda f: f.outer(X, LAZY),
    "at": lambda f: f.at(LAZY, AT, 1),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_an_override_gets_what_numpy_would_give_it(call):
    f = vectorize(plus)
    handed, *rest = call(f)
    assert handed is f and rest == [*call(np.add)[1:]]
    assert f.ntypes == 0


@pytest.mark.parametrize("signatures", [(), ["f8(f8, f8)"]], ids=["lazy", "declared"])
def test_what_is_handed_over_can_be_pickled_and_called_back(signatures):
    f = vectorize(signatures)(plus)
    for method, rest in {"reduce": (), "accumulate": (), "outer": (X,), "__call__": (X,)}.items():
        expected = getattr(np.add, method)(X, *rest)
        assert np.array_equal(getattr(f, method)(Wrapper(X), *rest), expected)
    assert f.resolve_dtypes((X.dtype, np.dtype("f4"), None)) == (X.dtype,) * 3


def test_a_generalized_ufunc_is_handed_over_too():
    f = guvectorize(["void(f8[:], f8[:])"], "(n)->()")(total)
    assert f(LAZY, axis=0) == (f, "__call__", (LAZY,), {"axis": 0})
    assert f(Wrapper(X)) == 6
    lazy = guvectorize("(n)->()")(total)
    assert lazy(LAZY, X) == (lazy, "__call__", (LAZY,), {"out": (X,)})


def test_a_subclass_goes_first_and_none_forbids_the_call():
    f = vectorize(plus)
    assert f(LAZY, Derived()) == np.add(LAZY, Derived()) == "derived"
    with pytest.raises(TypeError, match="does not support ufuncs"):
        f(LAZY, Forbidding())


def test_an_override_that_takes_only_numpys_class_gets_that_next():
    class Strict:
        def __array_ufunc__(self, ufunc, method, *inputs):
            return method if isinstance(ufunc, np.ufunc) else NotImplemented

    f = vectorize(["f8(f8, f8)"])(plus)
    assert (f(Strict(), 1), f.reduce(Strict())) == ("__call__", "reduce")


@pytest.mark.long
def test_arrays_on_a_dask_cluster(project):
    project.write(
        main="""
        import dask.array as da, warmjit
        from distributed import Client, LocalCluster

        @warmjit.vectorize(["f8(f8)"])
        def triple(v):
            return 3 * v

        @warmjit.vectorize
        def plus(a, b):
            return a + b

        @warmjit.guvectorize(["void(f8[:], f8[:])"], "(n)->()")
        def first(x, out):
            out[0] = x[0]

        if __name__ == "__main__":
            options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
            with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
                x = da.from_array(np.arange(4.0).reshape(2, 2), chunks=(1, 2))
                result = first(plus(1.0, triple(x))).compute().tolist()
                (counts,) = client.run(lambda: warmjit.stats()).values()
            print(result, counts.compiles, counts.disk_hits)
        """
    )
    run = python("main.py", cwd=project.folder)
    # The worker fetches two loops as it imports the script, and three for the copies that it gets.
    assert run.stdout == "[1.0, 7.0] 0 5\n", run.stderr


def test_a_method_takes_its_array_by_keyword():
    add, x = vectorize(["f8(f8, f8)"])(lambda a, b: a + b), np.ones(2)
    assert add.reduce(array=x) == add.accumulate(array=x)[1] == add.reduceat(array=x, indices=[0])

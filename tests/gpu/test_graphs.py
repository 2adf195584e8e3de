import itertools
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernels import kernel_of
from support.pipelines import SIZES, ramp, step, subtract, values

import warmjit
from warmjit import DeviceError, gpu


def digit(x, number):
    """Append the digit `number` to each item, in decimal."""
    step[1, 128](x, 10, number)


@pytest.mark.parametrize("size", SIZES)
def test_a_capture_runs_nothing_and_replays_in_order(any_gpu, size):
    x = gpu.to_device(np.zeros(size, int))
    with gpu.capture() as graph:
        digit(x, 1)
        step.launch(x, 10, 2, threads=size)
        step[0, 32](x, 10, 3)
    assert values(x) == [0] * size
    graph.launch()
    digit(x, 4)
    graph.launch(gpu.stream())
    assert values(x) == [12412] * size


def test_a_diamond_with_a_join_in_every_form(any_gpu):
    x, left, right, out = (gpu.to_device(np.zeros(1, int)) for _ in range(4))
    graph = gpu.Graph()
    with graph.node() as top:
        digit(x, 1)
    one = graph.node(lambda: (left.copy_to_device(x), digit(left, 9)), after=top)
    graph.begin_node(after=[top], stream=gpu.stream())
    right.copy_to_device(x)
    digit(right, 2)
    digit(right, 3)
    other = graph.end_node()
    join = graph.node(after=[one, other, one])
    with graph.node(after=[join]):
        subtract[1, 1](out, right, left)
    for expected in (123 - 19, 1123 - 119):
        graph.launch()
        assert values(out) == [expected]


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), max_size=12))
def test_any_graph_with_just_the_needed_edges_equals_its_launches(any_gpu, steps):
    expected = [1, 10, 200, 3000]
    arrays = [gpu.to_device(np.array([each])) for each in expected]
    graph, nodes = gpu.Graph(), []
    for out, a, b in steps:
        after = [node for node, used in nodes if out in used or used[0] in (a, b)]
        with graph.node(after=after) as node:
            subtract[1, 1](arrays[out], arrays[a], arrays[b])
        nodes.append((node, (out, a, b)))
        expected[out] = expected[a] - expected[b]
    graph.launch()
    assert [each[0] for each in arrays] == expected


def test_the_recording_stream_implies_no_order(emulated_gpu):
    """Where no edge forbids it, the emulator runs the later node first."""
    x, graph, stream = gpu.to_device(ramp(1)), gpu.Graph(), gpu.stream()
    for number in (1, 2):
        graph.node(lambda number=number: step[1, 1, stream](x, 10, number), stream=stream)
    graph.launch()
    assert values(x) == [21]


def test_a_kernel_compiles_while_it_is_recorded(any_gpu):
    x, before = gpu.to_device(ramp(2)), warmjit.stats().compiles
    with gpu.capture() as graph:
        kernel_of("x", "x[0] = 70")[1, 1](x)
    assert warmjit.stats().compiles == before + 1 and values(x) == [0, 1]
    graph.launch()
    assert values(x) == [70, 1]


def test_copies_and_fills_are_recorded(any_gpu):
    x, y, source = gpu.to_device(ramp(4)), gpu.to_device(ramp(4)), gpu.pinned_array(4, int)
    with gpu.capture() as graph:
        x.copy_to_device(source)
        y[:] = 0
        y[::2] = x[2:]
        y[3] = 9
    for start in (10, 20):
        source[:] = ramp(4) + start
        graph.launch()
        assert values(y) == [start + 2, 0, start + 3, 9]


def test_a_replay_is_one_call_that_copies_nothing(emulated_gpu):
    x = [0]
    with gpu.Arena() as arena:
        arena.bind(x)
        with gpu.capture() as graph:
            for number in (1, 2, 3):
                digit(x, number)
        graph.launch()
        emulated_gpu.calls.clear()
        graph.launch()
        assert {name for name in emulated_gpu.calls if "Ctx" not in name} == {"cuGraphLaunch"}
    assert x == [123123]
    with pytest.raises(DeviceError, match="its arena has since released"):
        graph.launch()


def test_a_graph_can_grow_after_a_launch(any_gpu):
    x, graph = gpu.to_device(ramp(1)), gpu.Graph()
    graph.launch()
    first = graph.node(lambda: digit(x, 1))
    graph.launch()
    graph.node(lambda: digit(x, 2), after=first)
    graph.launch()
    assert values(x) == [112]


def test_a_graph_keeps_what_it_uses(any_gpu):
    out = gpu.to_device(ramp(2))
    with gpu.capture() as graph:
        scratch = gpu.device_array(2, int)
        scratch[:] = 7
        kernel_of("out, a", "out[1] = a[1]")[1, 1](out, scratch)
    del scratch
    gpu.synchronize()
    others = [gpu.to_device(ramp(2)) for _ in range(4)]
    graph.launch()
    del graph
    assert values(out) == [0, 7] and [values(each) for each in others] == [[0, 1]] * 4


def test_a_replay_raises_a_kernels_fault(any_gpu):
    kernel = kernel_of("x, i", "x[i[0]] = 1", "debug=True")
    x, index = gpu.to_device(ramp(2)), gpu.to_device(np.array([5]))
    with gpu.capture() as graph:
        kernel[1, 1](x, index)
    with pytest.raises(IndexError, match="5"):
        graph.launch()
    index[0] = 0
    graph.launch()
    assert values(x) == [1, 1]


def test_other_threads_go_on_during_a_recording(any_gpu):
    x, other = gpu.to_device(ramp(1)), [0]
    with gpu.capture() as graph:
        digit(x, 1)
        thread = threading.Thread(target=lambda: (digit(other, 2), gpu.to_device(ramp())))
        thread.start()
        thread.join()
    graph.launch()
    assert (values(x), other) == ([1], [2])


def test_to_dot_shows_nodes_and_edges(any_gpu):
    x, graph = gpu.to_device(ramp()), gpu.Graph()
    first = graph.node(lambda: digit(x, 1), name='"a"\\\n];')
    second = graph.node(lambda: x.__setitem__(..., 0))
    graph.node(after=[second, first])
    assert graph.to_dot().splitlines() == [
        "digraph {",
        "  node [shape=box];",
        r'  n0 [label="\"a\"\\ ];\nstep[(1, 1, 1), (128, 1, 1)]"];',
        r'  n1 [label="node 1\nclear 64 bytes"];',
        r'  n2 [label="node 2\njoin"];',
        "  n0 -> n2;",
        "  n1 -> n2;",
        "}",
    ]


def test_what_needs_work_to_have_run_is_refused_and_spoils_nothing(any_gpu):
    x, other, event = gpu.to_device(ramp(1)), gpu.Graph(), gpu.event()
    with gpu.capture() as graph:
        job = step.launch(x, 10, 1, threads=1)
        for action, reason in [
            (x.copy_to_host, "cannot copy to the host while a graph is being recorded"),
            (lambda: x[0], "cannot copy to the host"),
            (gpu.synchronize, "cannot wait for the GPU"),
            (event.record, "cannot record an event"),
            (job.join, "recorded in a graph"),
            (lambda: digit(ramp(1), 1), "cannot take a host array"),
            (lambda: x.copy_to_device(ramp(1)), "needs a pinned array"),
            (other.launch, "cannot be launched while"),
            (other.begin_node, "do not nest"),
            (gpu.shutdown, "cannot shut down"),
        ]:
            with pytest.raises(DeviceError, match=f"(?s){reason}.*Fix: "):
                action()
        digit(x, 2)
    graph.launch()
    assert values(x) == [12]


def test_bad_nodes_are_refused(any_gpu):
    graph, other = gpu.Graph(), gpu.Graph()
    foreign, done = other.node(), graph.node(lambda: None)
    for action, reason in [
        (lambda: graph.node(after=[foreign]), "a node from another graph"),
        (lambda: graph.node(after=[0]), "takes nodes"),
        (lambda: graph.node([done]), "body cannot be this list"),
        (graph.end_node, "no node is being recorded"),
        (done.__enter__, "recorded already"),
        (lambda: step[1, 1, graph.stream](gpu.to_device(ramp()), 1, 1), "no node is being"),
    ]:
        with pytest.raises(DeviceError, match=reason):
            action()
    assert graph.to_dot().count("label") == 1


def test_a_node_whose_block_raises_is_left_out(any_gpu):
    x, graph = gpu.to_device(ramp(1)), gpu.Graph()
    first = graph.node(lambda: digit(x, 1))
    with pytest.raises(KeyError), graph.node(after=first) as failed:
        digit(x, 2)
        raise KeyError
    with pytest.raises(DeviceError, match="node 1 has failed"):
        graph.node(after=failed)
    graph.launch()
    with failed:
        digit(x, 3)
    graph.launch()
    assert values(x) == [113]


def test_a_capture_that_failed_cannot_be_launched(any_gpu):
    with pytest.raises(KeyError), gpu.capture() as graph:
        raise KeyError
    with pytest.raises(DeviceError, match="has failed"):
        graph.launch()


def test_a_graph_dropped_while_recording_frees_the_thread(any_gpu):
    x = [0]
    gpu.Graph().begin_node()
    digit(x, 1)
    assert x == [1]


def test_two_graphs_replay_from_two_threads(emulated_gpu):
    """One thread is stopped inside its launch, which would block the other on a shared lock."""
    graphs, inside, passed = [gpu.Graph(), gpu.Graph()], threading.Event(), threading.Event()
    device, turns = graphs[0]._device, itertools.count()
    replay, seen = device.replay, []

    def slow_at_first(*args):
        if not next(turns):
            inside.set()
            seen.append(passed.wait(20))
        replay(*args)

    device.replay = slow_at_first
    thread = threading.Thread(target=graphs[0].launch)
    thread.start()
    inside.wait(20)
    graphs[1].launch()
    passed.set()
    thread.join()
    assert seen == [True]


def test_a_new_thread_does_not_inherit_a_recording(any_gpu):
    graph, x = gpu.Graph(), gpu.to_device(np.zeros(1, int))
    for target in (graph.begin_node, lambda: digit(x, 1)):
        (thread := threading.Thread(target=target)).start()
        thread.join()
    graph.end_node()
    assert values(x) == [1]

"""Graphs: work that is recorded once, with its dependencies, and replayed by one call."""

from __future__ import annotations

import _thread
import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from warmjit._base.errors import DeviceError, Refusal
from warmjit._driver.runtime import arguments, devices, streams
from warmjit._driver.runtime.bindings import BOUND, Binding
from warmjit._driver.runtime.device import Device
from warmjit._driver.runtime.lifetimes import Handle
from warmjit._driver.runtime.recordings import NodeContents, Recording, error
from warmjit._driver.runtime.streams import Stream
from warmjit._driver.runtime.views import DEFAULT_STREAM, DeviceView


class _NodeState:
    """What a graph keeps about one of its nodes. Users hold a `GraphNode` instead."""

    def __init__(self, after: list[int], name: str | None, stream: Stream | None) -> None:
        self.after = after
        self.name = name
        self.stream = stream
        #: The node's work. It is None if the recording has failed.
        self.contents: NodeContents | None = NodeContents()
        self.is_recorded = False


class _Executable(NamedTuple):
    """A graph in the form that the driver replays, and what a replay needs from all nodes."""

    handle: Handle
    #: The arena bindings that the graph uses, and whether it writes to each.
    bindings: list[tuple[Binding, bool]]
    #: One foreign array for each stream that a replay may have to be ordered with.
    foreign_arrays: list[object]
    #: Whether the host must wait for a replay, and the functions that then read its faults.
    waits: bool
    checks: list[Callable[[], BaseException | None]]


class GraphNode:
    """One step of a graph, as `Graph.node` returns it. Name it in `after` to follow it.

    As a context manager, it records the launches and copies that this thread makes in the block. If
    the block raises, the node is left out, and can be entered again.
    """

    def __init__(self, graph: Graph, index: int) -> None:
        # The reference is weak, so that dropping the graph frees it.
        self._graph = weakref.ref(graph)
        self._index = index
        self._entered: Graph | None = None

    def __enter__(self) -> GraphNode:
        if (graph := self._graph()) is None:
            raise error("this node's graph is gone.", "keep the graph in a variable.")
        graph._begin(self)
        self._entered = graph
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        graph, self._entered = self._entered, None
        assert graph
        graph._end(has_failed=kind is not None)

    def __repr__(self) -> str:
        return f"<node {self._index} of a graph>"


class Graph:
    """Launches and copies that are recorded once, in nodes, and replayed by one call.

    Add nodes with `node`, or use `gpu.capture` for a graph of one node. Recording runs nothing.
    Numbers are fixed when they are recorded, and arrays are used as they are at each replay. The
    graph keeps its arrays alive.

    A recording takes device arrays, arrays of an arena, and uploads from pinned arrays. Other host
    arrays, copies to the host and waits raise `DeviceError`.
    """

    def __init__(self) -> None:
        """Make an empty graph on the chosen device."""
        self._set_up(devices.current())

    def _set_up(self, device: Device) -> None:
        device.check()
        self._device = device
        self._nodes: list[_NodeState] = []
        #: The node that is being recorded, if any. It is in a list so that the finalizer sees it.
        self._open_nodes: list[tuple[GraphNode, Recording]] = []
        self._executable: _Executable | None = None
        self._lock = _thread.RLock()
        weakref.finalize(self, _drop, device, self._open_nodes, self._nodes).atexit = False

    @functools.cached_property
    def stream(self) -> Stream:
        """The stream that nodes are recorded on, unless they name another.

        On CUDA, work that another library queues on it joins the node that is being recorded. It
        cannot be used outside a recording.
        """
        self._device.check()
        made = Stream(self._device, self._device.new_stream(is_ordered=False), only_records=True)
        first: Stream = vars(self).setdefault("stream", made)
        return first

    def node(
        self,
        body: Callable[[], object] | None = None,
        *,
        after: GraphNode | Iterable[GraphNode] = (),
        stream: Stream | int | None = None,
        name: str | None = None,
    ) -> GraphNode:
        """Add a node that runs after the nodes in `after`, and may run beside all others.

        If `body` is given, it is called at once, and its launches and copies are recorded.
        Otherwise, open a `with` block on the result to record that block. A node that records
        nothing only joins its dependencies.

        `stream` is the stream to record on, and does not order the node. `name` labels the node in
        `to_dot`.
        """
        if body is not None and not callable(body):
            what = f"a node's body cannot be this {type(body).__name__}."
            raise error(what, "pass a function, and name earlier nodes as after=[...].")
        given = streams.from_user(stream)
        if given and given._foreign:
            what = "another library's stream cannot be recorded."
            raise error(what, "name no stream, and have that library queue on `graph.stream`.")
        given = given if given and given._number else None  # The default stream cannot record.
        streams.check_device(given, self._device)
        with self._lock:
            self._nodes.append(_NodeState(self._indices(after), name, given))
            self._executable = None
            node = GraphNode(self, len(self._nodes) - 1)
        if body is not None:
            with node:
                body()
        return node

    def begin_node(
        self,
        *,
        after: GraphNode | Iterable[GraphNode] = (),
        stream: Stream | int | None = None,
        name: str | None = None,
    ) -> GraphNode:
        """Add a node as `node` does, and record this thread's work in it until `end_node`."""
        node = self.node(after=after, stream=stream, name=name)
        self._begin(node)
        return node

    def end_node(self) -> GraphNode:
        """End the recording that `begin_node` began, and return its node."""
        if self._open_nodes and self._open_nodes[0][0]._entered:
            raise error("this node ends with its `with` block.", "leave `end_node` out.")
        return self._end(has_failed=False)

    def launch(self, stream: Stream | int | None = 0) -> None:
        """Queue the work of all nodes on `stream`.

        This returns at once, unless a kernel can print or raise, or uses a foreign array that a
        direct launch would wait for. It then waits, and raises the first kernel's exception, if
        any.

        It raises `DeviceError` if an arena has released an array that the graph writes, or if a
        node follows one whose recording has failed.
        """
        device = self._device
        given = streams.from_user(stream)
        queue, recording = streams.route(given, device)
        if recording:
            what = "a graph cannot be launched while one is being recorded."
            raise error(what, "launch it after the block, or record its work again.")
        with self._lock, streams.in_order(given):
            executable = self._executable or self._instantiate()
            for binding, writes in executable.bindings:
                _check_bound(binding, writes)
            others = (
                _streams_of(executable.foreign_arrays, device) - {queue}
                if executable.foreign_arrays
                else ()
            )
            for other in others:
                device.order_streams(other, queue)
            device.replay(executable.handle.value, queue)
            for other in others:
                device.order_streams(queue, other)
            for binding, writes in executable.bindings:
                binding.is_device_newer |= writes
            if executable.waits:
                device.wait_for_stream(queue)
                for check in executable.checks:
                    if fault := check():
                        raise fault

    def to_dot(self) -> str:
        """Return the nodes, their work and their dependencies in Graphviz's DOT language."""
        self._device.check()
        lines = ["digraph {", "  node [shape=box];"]
        for index, state in enumerate([*self._nodes]):
            if contents := state.contents:
                work = contents.labels or ["other work" if contents.recorded else "join"]
                title = f"node {index}" if state.name is None else str(state.name)
                label = "\\n".join(map(_escaped, [title, *work]))
                lines.append(f'  n{index} [label="{label}"];')
                lines += [f"  n{earlier} -> n{index};" for earlier in state.after]
        return "\n".join([*lines, "}\n"])

    def _indices(self, after: GraphNode | Iterable[GraphNode]) -> list[int]:
        nodes = [*after] if isinstance(after, Iterable) else [after]
        for node in nodes:
            if not isinstance(node, GraphNode):
                what = f"`after` takes nodes, and got this {type(node).__name__}."
                raise error(what, "pass what `graph.node` gave.")
            if node._graph() is not self:
                what = "`after` names a node from another graph."
                raise error(what, "launch the two graphs in order, or record both parts in one.")
            if not self._nodes[node._index].contents:
                raise _failed_node_error(node._index)
        return sorted({node._index for node in nodes})

    def _begin(self, node: GraphNode) -> None:
        with self._lock:
            state = self._nodes[node._index]
            if state.is_recorded:
                raise error(f"node {node._index} has been recorded already.", "make a new one.")
            state.contents, self._executable = None, None
            if self._open_nodes:
                what = "another of its nodes is being recorded, and recordings do not nest."
                raise error(what, "end that node first, and name it in `after`.")
            self._open_nodes.append((node, Recording(state.stream or self.stream)))
            state.contents, state.is_recorded = NodeContents(), True

    def _end(self, has_failed: bool) -> GraphNode:
        with self._lock:
            if not self._open_nodes:
                raise error("no node is being recorded.", "call `begin_node` first.")
            node, recording = self._open_nodes.pop()
            state = self._nodes[node._index]
            state.contents, state.is_recorded = None, False
            if has_failed:
                with contextlib.suppress(DeviceError):
                    recording.end()
            else:
                state.contents, state.is_recorded = recording.end(), True
        return node

    def _instantiate(self) -> _Executable:
        """Have the driver join the nodes, and keep the result until the graph changes."""
        if self._open_nodes:
            raise error("one of its nodes is still being recorded.", "end that node first.")
        states = self._nodes
        parts = [state.contents for state in states if state.contents]
        needed = [n for state in states if state.contents for n in state.after]
        for index in needed if parts else range(len(states)):
            if not states[index].contents:
                raise _failed_node_error(index)
        nodes = [(v.contents.recorded if v.contents else None, v.after) for v in states]
        bindings: dict[Binding, bool] = {}
        for binding, writes in (item for part in parts for item in part.bindings.items()):
            bindings[binding] = bindings.get(binding) or writes
        foreign = {_stream_group(each): each for part in parts for each in part.foreign_arrays}
        self._executable = _Executable(
            handle=self._device.instantiate_graph(nodes),
            bindings=[*bindings.items()],
            foreign_arrays=[*foreign.values()],
            waits=any(part.waits for part in parts),
            checks=[check for part in parts for check in part.checks],
        )
        return self._executable

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a graph belongs to one process, and cannot be pickled or copied")


@contextlib.contextmanager
def capture(stream: Stream | int | None = None) -> Iterator[Graph]:
    """Return a context manager that gives a new graph, and records the block as its one node.

    This thread's launches and copies are recorded in their order, and do not run. After the block,
    `graph.launch()` runs them. `stream` is the stream to record on, and decides the graph's device.
    """
    given = streams.from_user(stream)
    graph = Graph.__new__(Graph)
    graph._set_up(given._device if given else devices.current())
    with graph.node(stream=given):
        yield graph


def _drop(device: Device, unfinished: list[tuple[GraphNode, Recording]], kept: object) -> None:
    """Finalize a graph: end its open recording, and free its nodes after the queued work."""
    for _, recording in unfinished:
        with contextlib.suppress(DeviceError):
            recording.end()
    if device.is_open:  # A replay may still be running, on another library's arrays too.
        device.lifetimes.drop(lambda: kept)


def _stream_group(array: object) -> object:
    """Return a key that is equal for foreign arrays that always have the same stream.

    The arrays of a class that has an `ArrayReader` all follow their library's current stream.
    """
    return type(array) if arguments.source_of(type(array)) else id(array)


def _streams_of(foreign_arrays: list[object], device: Device) -> set[int]:
    """Return the streams, besides the default one, that some foreign arrays belong to now."""
    try:
        arrays = [*map(arguments.borrow, foreign_arrays)]
    except Refusal as refusal:
        raise error(refusal.what, refusal.fix) from None
    found = {each.stream for each in arrays if isinstance(each, DeviceView)} - {DEFAULT_STREAM}
    if any(map(device.is_recording, found)):
        what = "another library is capturing the stream of one of its arrays."
        raise error(what, "launch it outside that capture.")
    return found


def _check_bound(binding: Binding, writes: bool) -> None:
    """Refuse a replay whose binding has been released, if the result could be wrong.

    A graph can go on reading a released array, unless its host object has been bound again.
    """
    present = BOUND.get(id(binding.host))
    if present is not binding and (writes or present):
        what = f"it uses a {type(binding.host).__name__} that its arena has since released."
        raise error(what, "launch it inside the arena's block, or record it again.")


def _failed_node_error(index: int) -> DeviceError:
    return error(f"the recording of node {index} has failed.", "record that node again.")


def _escaped(text: str) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return printable.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

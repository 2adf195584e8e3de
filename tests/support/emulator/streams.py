"""Streams, events and graphs: what runs, and when."""

import ctypes
from types import SimpleNamespace

NOT_READY, UNSUPPORTED, INVALIDATED, IMPLICIT = 600, 900, 901, 906
LEGACY, PER_THREAD = 1, 2


class Status(Exception):
    """What the driver returns, when that is not success."""


def put(address, value, kind=ctypes.c_void_p):
    kind.from_address(address).value = value


class Work:
    def __init__(self, action, after):
        self.action, self.after = action, [each for each in after if each and each.action]
        self.takes_time = True

    def is_busy(self):
        stack = [self]
        while stack:
            if (work := stack.pop()).action:
                if work.takes_time:
                    return True
                stack += work.after
        return False

    def finish(self):
        stack = [self]
        while stack:
            if stack[-1].after:
                stack.append(stack[-1].after.pop())
            elif action := (work := stack.pop()).action:
                work.action = None
                action()


def nothing():
    pass


class Stream:
    def __init__(self, is_blocking):
        self.is_blocking, self.last, self.captured, self.is_spoilt = is_blocking, None, None, False


class Streams:
    """A part of the emulator. An unknown handle is another library's non-blocking stream."""

    def stream(self, handle):
        assert handle not in self.destroyed, "this stream has been destroyed"
        number = 0 if handle == LEGACY else handle or 0
        return self.device.streams.setdefault(number, Stream(is_blocking=handle == PER_THREAD))

    def queue(self, handle, action, after=(), is_barrier=True):
        """With `is_barrier`, work on the default stream follows every blocking one."""
        stream, after = self.stream(handle), [*after]
        if stream.captured is not None:
            if stream.is_spoilt:
                raise Status(INVALIDATED)
            return stream.captured.append(action)
        if not handle or handle == LEGACY:
            blocking = [each for each in self.device.streams.values() if each.is_blocking]
            self.spoil(blocking, IMPLICIT)
            after += [each.last for each in blocking if is_barrier]
        elif stream.is_blocking:
            after.append(self.stream(0).last)
        stream.last = Work(action, [stream.last, *after])
        return stream.last

    def spoil(self, streams, status):
        capturing = [each for each in streams if each.captured is not None]
        for stream in capturing:
            stream.is_spoilt = True
        if capturing:
            raise Status(status)

    def drain(self):
        """As if time had passed."""
        with self.lock:
            for device in self.devices:
                self.finish_all(device)

    def finish_all(self, device):
        for work in [*(each.last for each in device.streams.values()), *device.orphans][::-1]:
            work and work.finish()
        device.orphans.clear()

    def cuCtxSynchronize(self):
        self.log.append("synchronize")
        self.spoil(self.device.streams.values(), UNSUPPORTED)
        self.finish_all(self.device)
        self.check_guards()

    def cuStreamCreate(self, result, flags):
        handle = self.new(result, "stream", Stream(is_blocking=not flags))
        self.device.streams[handle] = self.find(handle, "stream")

    def cuStreamDestroy_v2(self, handle):
        assert self.delete(handle, "stream").captured is None
        self.destroyed.add(handle)
        self.device.orphans.append(self.device.streams.pop(handle).last)

    def cuStreamSynchronize(self, handle):
        self.log.append(f"synchronize {handle or 0}")
        self.spoil([self.stream(handle)], UNSUPPORTED)
        self.queue(handle, nothing).finish()

    def cuStreamQuery(self, handle):
        """A blocking stream says nothing of the default stream's work that it would follow."""
        blocking = [each for each in self.device.streams.values() if each.is_blocking]
        self.spoil([self.stream(handle)] if handle else blocking, UNSUPPORTED)
        if (last := self.stream(handle).last) and last.is_busy():
            raise Status(NOT_READY)

    def cuStreamAddCallback(self, handle, function, data, flags):
        def call():
            self.is_in_callback = True
            try:
                kinds = ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p
                ctypes.CFUNCTYPE(None, *kinds)(function)(handle, self.callback_status, data)
            finally:
                self.is_in_callback = False

        assert self.stream(handle).captured is None and not flags
        self.queue(handle, call)

    def cuEventCreate(self, result, flags):
        self.new(result, "event", SimpleNamespace(work=None, stream=None, is_timed=not flags))

    def cuEventDestroy_v2(self, handle):
        self.delete(handle, "event")

    def cuEventRecord(self, handle, stream):
        event = self.find(handle, "event")
        assert self.stream(stream).captured is None
        event.stream = stream or 0
        event.work = self.queue(stream, lambda: setattr(event, "time", self.clock))

    def cuStreamWaitEvent(self, stream, handle, flags):
        event = self.find(handle, "event")
        assert self.stream(stream).captured is None
        self.log.append(f"{stream or 0} waits for {event.stream}")
        self.queue(stream, nothing, [event.work])

    def cuEventQuery(self, handle):
        if (work := self.find(handle, "event").work) and work.action:
            raise Status(NOT_READY)

    def cuEventSynchronize(self, handle):
        event = self.find(handle, "event")
        self.log.append(f"synchronize {event.stream}")
        event.work and event.work.finish()

    def cuEventElapsedTime(self, result, *handles):
        start, end = (self.find(each, "event") for each in handles)
        assert start.is_timed and end.is_timed and not (start.work.action or end.work.action)
        put(result, end.time - start.time, ctypes.c_float)

    cuEventElapsedTime_v2 = cuEventElapsedTime

    def cuStreamBeginCapture_v2(self, handle, mode):
        stream = self.stream(handle)
        assert handle and mode == 2 and stream.captured is None
        stream.captured, stream.is_spoilt = [], False

    def cuStreamGetCaptureInfo_v2(self, handle, status, number, graph, after, count):
        put(status, self.stream(handle).captured is not None, ctypes.c_int)

    def cuStreamGetCaptureInfo_v3(self, handle, status, number, graph, after, edges, count):
        put(status, self.stream(handle).captured is not None, ctypes.c_int)

    def cuStreamEndCapture(self, handle, result):
        stream = self.stream(handle)
        actions, stream.captured = stream.captured, None
        if stream.is_spoilt:
            raise Status(INVALIDATED)
        self.new(result, "graph", [([each], [n - 1][:n]) for n, each in enumerate(actions)])

    def cuGraphCreate(self, result, flags):
        self.new(result, "graph", [])

    def cuGraphDestroy(self, handle):
        self.delete(handle, "graph")

    def cuGraphGetNodes(self, handle, nodes, count):
        put(count, len(self.find(handle, "graph")), ctypes.c_size_t)

    def cuGraphAddChildGraphNode(self, result, handle, after, count, child):
        graph = self.find(handle, "graph")
        earlier = [node - 1 for node in (ctypes.c_size_t * count).from_address(after or 0)]
        assert len({*earlier}) == count and all(0 <= node < len(graph) for node in earlier)
        graph.append((_in_order(self.find(child, "graph")) if child else [], earlier))
        put(result, len(graph))

    def cuGraphAddEmptyNode(self, result, handle, after, count):
        self.cuGraphAddChildGraphNode(result, handle, after, count, None)

    def cuGraphInstantiateWithFlags(self, result, handle, flags):
        self.new(result, "executable", _in_order(self.find(handle, "graph")))

    def cuGraphExecDestroy(self, handle):
        self.delete(handle, "executable")

    def cuGraphLaunch(self, handle, stream):
        actions = self.find(handle, "executable")
        self.log.append(f"replay on {stream or 0}")
        self.queue(stream, lambda: [action() for action in actions])


def _in_order(nodes):
    """Their actions, with each node as early as its edges allow, and the latest first."""
    actions, works = [], []
    for own, after in nodes:
        works.append(Work(lambda own=own: actions.extend(own), [works[n] for n in sorted(after)]))
    Work(nothing, works).finish()
    return actions

"""Mixes threads, forks and interrupts over cold and warm calls: `stress.py SEED STEPS [adopted]`.

It prints what it did, as JSON. Any wrong result or error ends it with another status, and so does
a hang. The seed fixes the work and the delays; the scheduler supplies the rest.
"""

import faulthandler
import json
import os
import random
import signal
import sys
import threading
import time
import traceback
import warnings

import numpy as np

import warmjit

SEED, STEPS, ADOPTED = int(sys.argv[1]), int(sys.argv[2]), "adopted" in sys.argv
#: Every run calls these, so in a used cache they are hits. The others are new for each seed.
COMMON = (1, 2, 3)
ARRAY = np.arange(4.0)
counts = {"calls": 0, "forks": 0, "interrupts": 0}
is_armed = False

if ADOPTED:
    warmjit.adopt()
    from numba import njit

    scale = njit(lambda x, k: (x * k).sum())
else:
    njit = warmjit.jit
    scale = njit(specialize=["k"], max_variants=1000)(lambda x, k: (x * k).sum())


def closure(k):
    table = np.full(4, float(k))[::2]

    @njit
    def look_up(i):
        if i < 0:
            raise ValueError("negative", k)
        return table[i] * k

    return look_up


def call(chance):
    k = chance.choice(COMMON) if chance.random() < 0.85 else 10 * SEED + chance.randrange(4, 8)
    if chance.random() < 0.5:
        assert scale(ARRAY, k) == 6 * k
    else:
        function = closure(k)
        assert function(1) == k * k
        try:
            function(-1)
        except ValueError as error:
            assert error.args == ("negative", k)
        else:
            raise AssertionError("it did not raise")
    counts["calls"] += 1


def fail():
    traceback.print_exc()
    os._exit(1)


def fork(chance):
    child = os.fork()
    if not child:
        signal.signal(signal.SIGALRM, lambda *_: traceback.print_stack() or os._exit(2))
        signal.alarm(200)
        try:
            for _ in range(3):
                call(chance)
        except BaseException:
            fail()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    counts["forks"] += 1


def work(number):
    chance = random.Random(f"{SEED} {number}")
    try:
        for _ in range(STEPS):
            time.sleep(chance.random() * 0.05)
            (fork if chance.random() < 0.1 else call)(chance)
    except BaseException:
        fail()


def interrupt(number, frame):
    """Only warmjit's work is interrupted: numba's own code, when it is adopted, cannot bear it."""
    global is_armed
    if is_armed and any(
        "warmjit" in f.f_globals["__name__"] for f, _ in traceback.walk_stack(frame)
    ):
        is_armed = False
        raise KeyboardInterrupt


def main():
    global is_armed
    warnings.simplefilter("error", warmjit.WarmjitWarning)
    warnings.filterwarnings("ignore", ".*fork")
    faulthandler.dump_traceback_later(250, exit=True)
    signal.signal(signal.SIGALRM, interrupt)
    chance = random.Random(SEED)
    threads = [threading.Thread(target=work, args=(number,)) for number in range(3)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        try:
            is_armed = True
            signal.setitimer(signal.ITIMER_REAL, 10 ** chance.uniform(-4.5, -1))
            call(chance)
            is_armed = False
        except KeyboardInterrupt:
            counts["interrupts"] += 1
        time.sleep(0.002)
    signal.setitimer(signal.ITIMER_REAL, 0)
    for _ in range(5):
        call(chance)
    print(json.dumps(counts | vars(warmjit.stats())))


main()

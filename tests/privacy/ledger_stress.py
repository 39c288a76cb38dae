"""Races and kills on a ledger. It forks, so it runs as a script: the tests' own process has JAX's threads."""

import json
import os
import random
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from hushbayes.base.errors import BudgetError
from hushbayes.privacy import ledger
from hushbayes.privacy.budget import Neighbours
from hushbayes.privacy.charge import Charge


def spender(path, told, start=None):
    """A process that spends hundredths until it is refused, and writes a byte for each charge that returned."""
    if child := os.fork():
        return child
    code = 1
    try:
        if start is not None:
            os.read(start, 1)
        with suppress(BudgetError):
            while True:
                ledger.charge(path, Charge(0.01, 0, Neighbours.REPLACE), str(os.getpid()), True)
                os.write(told, b".")
                time.sleep(0.002 * (start is not None))  # so that a racer leaves the others a turn
        code = 0
    finally:
        os._exit(code)


def granted(heard, told):
    os.close(told)
    with open(heard, "rb") as pipe:
        return len(pipe.read())


def race(path):
    (heard, told), (start, go) = os.pipe(), os.pipe()
    children = [spender(path, told, start) for _ in range(8)]
    os.write(go, bytes(8))
    return {"codes": [os.waitpid(child, 0)[1] for child in children], "granted": granted(heard, told)}


def kills(path):
    """For each kill: the charges that returned, those on disk, and whether it fell inside a transaction."""
    rng, rounds, before = random.Random(0), [], 0
    while len(rounds) < 60 or (len(rounds) < 600 and not any(torn for _, _, torn in rounds)):
        heard, told = os.pipe()
        child = spender(path, told)
        time.sleep(rng.uniform(0, 0.03))
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        torn = Path(f"{path}-journal").exists()
        now = len(ledger.balance(path).prices)
        rounds.append((granted(heard, told), now - before, torn))
        before = now
    return rounds


if __name__ == "__main__":
    print(json.dumps({"race": race, "kills": kills}[sys.argv[1]](Path(sys.argv[2]))))

"""The DBOS side of src/runs.rs: the same callers, steps and data, as a worker of src/crew.rs."""

import sys
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS

url = sys.argv[1]
callers, runs_each, steps = map(int, sys.argv[2:])
DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})


@DBOS.step()
def step(order):
    return {**order, "steps": order["steps"] + 1}


@DBOS.workflow()
def workflow(order):
    for _ in range(steps):
        order = step(order)
    return order


def call(runs):
    return sum(workflow({"steps": 0, "text": "x" * 180})["steps"] == steps for _ in range(runs))


DBOS.launch()
with ThreadPoolExecutor(callers) as pool:
    sum(pool.map(call, [1] * callers))
    print("ready", flush=True)
    input()
    print(sum(pool.map(call, [runs_each] * callers)), flush=True)
DBOS.destroy()

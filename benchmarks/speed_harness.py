"""Runs one case of the speed benchmark in a process of its own.

The parent imports nothing heavy, because a child's peak memory starts from its parent's.
"""

import json
import os
import re
import resource
import subprocess
import sys
import time
import warnings
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace


@dataclass
class Bench:
    """What the suites share: a scratch folder, and the options of the run."""

    folder: Path
    quick: bool
    only: str
    docs: Path | None

    def launch(self, arguments, *, cores=None, memory=None, **variables):
        """Run Python to its end. Return its output, and its seconds and peak memory."""

        def restrict():
            if cores:
                os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
            if memory:
                resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))

        environment = {k: v for k, v in os.environ.items() if "CACHE_DIR" not in k} | variables
        started = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            stdout=subprocess.PIPE,
            text=True,
            cwd=self.folder,
            env=environment,
            preexec_fn=restrict,
        ) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"This case failed: {arguments}")
        seconds, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
        return output, {"process": seconds, "cpu": cpu, "peak": usage.ru_maxrss * 1024}

    def measure(self, case, *arguments, **limits):
        """Call `case(*arguments)` in a fresh process, and add the process's costs to its dict."""
        command = Path(__file__).resolve(), case.__module__, case.__name__, json.dumps(arguments)
        output, costs = self.launch(command, **limits)
        found = costs | json.loads(output.splitlines()[-1])
        shown = (f"{k}={v:.3g}" for k, v in found.items() if isinstance(v, int | float))
        print(case.__name__, *arguments, *shown, file=sys.stderr, flush=True)
        return SimpleNamespace(**found)

    def corpus(self, *size):
        """The name of a simulated corpus with these documents, words, topics and mean tokens."""
        name = "x".join(map(str, size))
        if not (self.folder / f"{name}.npz").exists():
            self.measure(simulate, name, *size)
        return name


def simulate(name, n_documents, n_words, n_topics, n_tokens):
    import numpy as np
    from scipy import sparse

    from stmjax.datasets import make_corpus

    lengths = 2 * n_tokens // 3, 4 * n_tokens // 3
    corpus = make_corpus(n_documents, n_words, n_topics, n_tokens=lengths, random_state=0)

    y = corpus.covariates() @ corpus.coef + np.random.default_rng(0).normal(0, 0.5, n_documents)
    sparse.save_npz(f"{name}.npz", corpus.counts, compressed=False)
    np.savez(f"{name}-truth.npz", topics=corpus.topics, y=y)


def load(name):
    """A simulated corpus's `counts`, true `topics` and response `y`."""
    import numpy as np
    from scipy import sparse

    with np.load(f"{name}-truth.npz") as truth:
        counts = sparse.load_npz(f"{name}.npz")
        return SimpleNamespace(name=name, counts=counts, topics=truth["topics"], y=truth["y"])


def topic_error(truth, estimate):
    """The mean total variation between true topics and the estimates that match them best."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    distances = cdist(truth, estimate / estimate.sum(1, keepdims=True), "cityblock") / 2
    return float(distances[linear_sum_assignment(distances)].mean())


def timed(function):
    """The seconds that a call takes, and its result."""
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def typical_seconds(function, *, budget=0.5):
    """The median time of as many calls as fit the budget, and of at least one."""
    times = [timed(function)[0]]
    while sum(times) < budget:
        times.append(timed(function)[0])
    return sorted(times)[len(times) // 2]


def seconds(value):
    if value is None:
        return ""
    return f"{value * 1000:.3g} ms" if value < 0.1 else f"{value:.{1 + (value < 1)}f} s"


def gigabytes(value):
    return f"{value / 1e9:.2f} GB"


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(map(str, cells)) + " |" for cells in lines)


def describe_machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = processor[1] if processor else os.uname().machine
    return f"{len(os.sched_getaffinity(0))} cores ({name}) with JAX {version('jax')}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    module, case, arguments = sys.argv[1:]
    print(json.dumps(getattr(import_module(module), case)(*json.loads(arguments)) or {}))

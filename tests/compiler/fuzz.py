"""Runs many random programs against their oracle: `python -m tests.compiler.fuzz --seeds 0:20000`."""

import argparse
import collections
import faulthandler
import multiprocessing
import sys
from pathlib import Path

import xpgrad as xg
from tests.compiler import trials

_PROGRESS_EVERY = 500


def _serve(connection, task, backend):
    faulthandler.enable()
    # Starting a backend is not part of any program's time.
    xg.to(0.0, backend)
    try:
        connection.send("ready")
        while True:
            connection.send(task(connection.recv(), backend))
    except (EOFError, KeyboardInterrupt):
        pass


class Worker:
    """A process that runs `task` on one seed at a time, and is replaced if it crashes or hangs."""

    def __init__(self, task, backend, patience):
        self.task, self.backend, self.patience = task, backend, patience
        self.process = None

    def start(self, seed):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, other_end = context.Pipe()
            self.process = context.Process(
                target=_serve, args=(other_end, self.task, self.backend), daemon=True
            )
            self.process.start()
            other_end.close()
            self.connection.recv()
        self.connection.send(seed)
        self.seed = seed

    def report(self):
        try:
            if self.connection.poll(self.patience):
                return self.connection.recv()
            event = f"gave no answer in {self.patience} s"
        except (EOFError, ConnectionError):
            self.process.join()
            event = f"ended with exit code {self.process.exitcode}"
        self.stop()
        trial, program = trials.trial_of(self.seed, self.backend)
        return f"{trial.script(program)}# The process {event}.\n"

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.connection.close()
            self.process = None


def reports(seeds, backend="numpy", jobs=1, patience=300, task=trials.report_of):
    """Each seed with its report, in order."""
    workers = [Worker(task, backend, patience) for _ in range(jobs)]
    idle, busy, waiting = list(workers), collections.deque(), collections.deque(seeds)
    try:
        while waiting or busy:
            while waiting and idle:
                busy.append(idle.pop())
                busy[-1].start(waiting.popleft())
            idle.append(worker := busy.popleft())
            yield worker.seed, worker.report()
    finally:
        for worker in workers:
            worker.stop()


def seed_range(text):
    first, _, end = text.partition(":")
    seeds = range(int(first), int(end or int(first) + 1))
    if not seeds or seeds.start < 0:
        raise ValueError(text)
    return seeds


def main(arguments=None, task=trials.report_of):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default=range(20_000), help="FIRST:END, or one seed")
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run programs")
    parser.add_argument("--patience", type=float, default=300, help="seconds after which a program has hung")
    parser.add_argument("--failures", type=Path, default=Path(".fuzz"), help="where failing programs go")
    options = parser.parse_args(arguments)
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    try:
        xg.to(0.0, options.backend)
    except xg.XpgradError as error:
        parser.error(error.message)
    seeds, failed = options.seeds, []
    reached = seeds.start
    try:
        for seed, report in reports(seeds, options.backend, options.jobs, options.patience, task):
            if report is not None:
                failed.append(seed)
                options.failures.mkdir(parents=True, exist_ok=True)
                (path := options.failures / f"seed_{seed}.py").write_text(report)
                print(f"Seed {seed} fails, as {path}:\n\n{report}", flush=True)
            if (reached := seed + 1) % _PROGRESS_EVERY == 0 and reached < seeds.stop:
                print(f"Seeds {seeds.start}:{reached} done, {len(failed)} failed", flush=True)
    except KeyboardInterrupt:
        print(f"Stopped. Go on with --seeds {reached}:{seeds.stop}")
    print(f"Seeds {seeds.start}:{reached} on {options.backend}: {f'failed: {failed}' if failed else 'clean'}")
    return int(bool(failed) or reached < seeds.stop)


if __name__ == "__main__":
    sys.exit(main())

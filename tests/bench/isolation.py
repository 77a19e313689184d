"""Measurements in processes of their own, whose memory and threads end with them."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")


def new_processes(count: int) -> ProcessPoolExecutor:
    # Neither gRPC nor Go's runtime, which is in the ADBC driver, survives a fork.
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), keep_off_the_report)


def keep_off_the_report() -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


def portably(work: Callable[..., T], *arguments: object) -> T:
    """The errors of ADBC and gRPC cannot be passed from one process to another as they are."""
    try:
        return work(*arguments)
    except Exception as error:
        raise RuntimeError(f"{type(error).__name__}: {error}") from error


def isolated(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    # Otherwise the first fsync could pay for what an earlier process left unwritten.
    os.sync()
    with new_processes(1) as process:
        return process.submit(portably, work, *arguments).result()


def announce(text: str) -> None:
    print(f"... {text}", file=sys.stderr, flush=True)

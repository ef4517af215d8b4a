"""Keeping a job's memory, threads and settings out of the process that measures it."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor


def apart(function, *arguments, **options):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **options).result()

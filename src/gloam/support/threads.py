"""Overlapping file work with computation."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def errors_deferred[Item](items: Iterable[Item]) -> Iterator[Iterator[Item]]:
    """For a block that reads ahead: `items` end where they fail, and their error follows the block."""
    failures: list[Exception] = []

    def sound() -> Iterator[Item]:
        try:
            yield from items
        except Exception as error:
            failures.append(error)

    yield sound()
    if failures:
        raise failures.pop()


def prefetch[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """`map`, run a few items ahead in threads. Memory stays bounded, unlike `Executor.map`."""
    workers = min(8, workers or max(1, (os.process_cpu_count() or 1) // 2))
    pending: deque[Future[Result]] = deque()
    with errors_deferred(items) as sound, ThreadPoolExecutor(workers) as pool:
        for item in sound:
            pending.append(pool.submit(work, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

"""One detector for many requests: a few decode their pictures while the network runs, and the rest wait."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from starlette.exceptions import HTTPException

from gloam.detections import Detections
from gloam.detectors.protocol import Finder, Fitted
from gloam.pipeline.detector import Detector
from gloam.pipeline.flow import Picture, Request

MOST_REQUESTS = 16  # under way or waiting
_CLIENT_LEFT = 499


class _Job(NamedTuple):
    picture: Fitted
    score: float
    answer: Future[Detections]


class SharedFinder:
    """Runs the network in one thread, on as many waiting pictures at once as it gains from. No masks."""

    def __init__(self, finder: Finder) -> None:
        self._finder, self._thread = finder, ThreadPoolExecutor(1, "network")
        self.traits, self.fit, self.digest = (
            replace(finder.traits, has_masks=False),
            finder.fit,
            finder.digest,
        )
        self._jobs: deque[_Job] = deque()

    def find(self, pictures: Sequence[Fitted], score: float, masks: bool) -> list[Detections]:
        jobs = [_Job(picture, score, Future()) for picture in pictures]
        for job in jobs:
            self._jobs.append(job)
            self._thread.submit(self._run_waiting)
        return [job.answer.result() for job in jobs]

    def at_size(self, size: int) -> SharedFinder:
        return SharedFinder(self._finder.at_size(size))

    def _run_waiting(self) -> None:
        if not (jobs := [self._jobs.popleft() for _ in range(min(len(self._jobs), self.traits.batch))]):
            return
        try:
            results = self._finder.find([job.picture for job in jobs], min(job.score for job in jobs), False)
        except Exception as error:
            for job in jobs:
                job.answer.set_exception(error)
        else:
            for job, found in zip(jobs, results, strict=True):
                job.answer.set_result(found[found.scores > job.score])


class Queue:
    """For the event loop's thread alone."""

    def __init__(self, detector: Detector) -> None:
        self.detector = replace(detector, finder=SharedFinder(detector.finder))
        self.length = 0
        # A batch in the network, the next one ready, and a picture being decoded. The rest wait as files.
        lanes = 2 * detector.traits.batch + 1
        self._lanes, self._threads = asyncio.Semaphore(lanes), ThreadPoolExecutor(lanes, "request")

    async def detect(
        self, picture: Picture, request: Request, abandoned: Callable[[], Awaitable[bool]]
    ) -> Detections:
        if self.length >= MOST_REQUESTS:
            raise HTTPException(
                503,
                f"The server is busy with {MOST_REQUESTS} pictures. Send fewer, or use a smaller --size.",
                {"Retry-After": "1"},
            )
        self.length += 1
        try:
            async with self._lanes:
                # Recorders give up early, and answering those would keep the queue full for good.
                if await abandoned():
                    raise HTTPException(_CLIENT_LEFT, "The client left.")
                return await asyncio.wrap_future(self._threads.submit(self.run, picture, request))
        finally:
            self.length -= 1

    def run(self, picture: Picture, request: Request) -> Detections:
        (result,) = self.detector.run([picture], request, ahead=False)
        return result.found

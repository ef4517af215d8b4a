"""Eight clients against `gloam serve`: their answers, its rate beside `stream`'s, and its memory.

python -m tools.serve_load PICTURES [--model M] [--seconds 300] [--clients 8]

`stream` is timed on the same files before and after. `--model stub` tries the tool without a network.
It fails unless every request is answered, at 90% of `stream`'s rate, with memory that has stopped growing.
"""

import argparse
import itertools
import multiprocessing
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil

import gloam
from gloam.media.images import is_image
from gloam.serve.server import listen, serve
from gloam.support.defaults import SCORE

_MOST_PICTURES = 40
_LEAST_SHARE, _MOST_GROWTH = 0.9, 0.05


def stub(pixels):
    time.sleep(0.1)
    return [[1, 2, 30, 40]], [0.9], [0]


def detector_for(model):
    return gloam.load(stub, classes=["car"]) if model == "stub" else gloam.load(model)


def run_server(model, pipe):
    with listen("127.0.0.1", 0, None) as listener:
        serve(detector_for(model), listener, SCORE, None, pipe.send)


def stream_rate(detector, files, seconds):
    """Pictures a second, over whole rounds of the files."""
    start, count = time.monotonic(), 0
    for count, _ in enumerate(detector.stream(itertools.cycle(files)), 1):
        if count % len(files) == 0 and time.monotonic() - start > seconds:
            break
    return count / (time.monotonic() - start)


def call(url, contents, first, end):
    outcomes = Counter()
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
        for content in itertools.islice(itertools.cycle(contents), first, None):
            if time.monotonic() > end:
                return outcomes
            try:
                outcomes[client.post("/v1/vision/detection", files={"image": content}).status_code] += 1
            except httpx.HTTPError as error:
                outcomes[type(error).__name__] += 1
    return outcomes


def under_load(model, files, seconds, clients):
    """How the requests ended, those answered a second, and the server's memory in MB over time."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    (server := context.Process(target=run_server, args=(model, theirs))).start()
    theirs.close()
    try:
        url, contents, memory = ours.recv(), [file.read_bytes() for file in files], []
        start = time.monotonic()
        with ThreadPoolExecutor(clients) as pool:
            starts = [client * len(files) // clients for client in range(clients)]
            calls = [pool.submit(call, url, contents, first, start + seconds) for first in starts]
            while time.monotonic() < start + seconds:
                memory.append(psutil.Process(server.pid).memory_info().rss / 1e6)
                time.sleep(seconds / 100)
        outcomes = sum((one.result() for one in calls), Counter())
        return outcomes, outcomes[200] / (time.monotonic() - start), memory
    finally:
        server.terminate()
        server.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--clients", type=int, default=8)
    arguments = parser.parse_args()
    files = sorted(filter(is_image, arguments.pictures.rglob("*")))
    files = files[:: max(len(files) // _MOST_PICTURES, 1)][:_MOST_PICTURES]
    detector = detector_for(arguments.model)
    stream_rate(detector, files, 0)  # each shape's first picture is slower
    before = stream_rate(detector, files, arguments.seconds / 10)
    outcomes, rate, memory = under_load(arguments.model, files, arguments.seconds, arguments.clients)
    after = stream_rate(detector, files, arguments.seconds / 10)

    share, fifth = rate / statistics.mean([before, after]), max(len(memory) // 5, 1)
    early, late = statistics.median(memory[fifth : 2 * fifth]), statistics.median(memory[-fifth:])
    print(
        f"{arguments.clients} clients for {arguments.seconds:g} s, on {len(files)} pictures: {dict(outcomes)}"
    )
    print(
        f"Pictures a second: serve {rate:.2f}; stream {before:.2f} before and {after:.2f} after ({share:.0%})"
    )
    print(f"Memory: {early:.0f} MB in the second fifth, {late:.0f} in the last, {max(memory):.0f} at most")
    if outcomes.keys() != {200} or share < _LEAST_SHARE or late > early * (1 + _MOST_GROWTH):
        sys.exit("The server falls short.")


if __name__ == "__main__":
    main()

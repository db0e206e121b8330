"""Commands and waits that always end, and the log of their wall times."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")
BEGAN = time.monotonic()


class Failure(Exception):
    """Ends a row, or all rows of one daemon. The others go on."""


def say(text: str) -> None:
    print(f"[{time.monotonic() - BEGAN:6.1f}] {text}", file=sys.stderr, flush=True)


@contextmanager
def step(name: str) -> Iterator[None]:
    began = time.monotonic()
    try:
        yield
    finally:
        say(f"{time.monotonic() - began:5.1f} s  {name}")


@asynccontextmanager
async def within(seconds: float, what: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise Failure(f"gave up on {what} after {seconds:g} s") from None


async def until(condition: Callable[[], bool], seconds: float, what: str) -> None:
    async with within(seconds, what):
        while not condition():
            await asyncio.sleep(0.02)


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """Lets all of the work end before it raises the first error, so that none is left running."""
    results = []
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


async def each(items: Iterable[T], width: int, work: Callable[[T], Awaitable[object]]) -> None:
    """Works on `width` items at a time, in their order, and begins no more after an error."""
    queue = (item for item in items)

    async def lane() -> None:
        with closing(queue):
            for item in queue:
                await work(item)

    await together(lane() for _ in range(width))


@asynccontextmanager
async def child(*arguments: object, **options: Any) -> AsyncIterator[asyncio.subprocess.Process]:
    """A process that does not outlive the block."""
    process = await asyncio.create_subprocess_exec(*map(str, arguments), stdin=asyncio.subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        async with within(60, f"the end of process {process.pid}"):
            await process.wait()


async def command(*arguments: object, seconds: float = 60) -> str:
    """Returns the standard output."""
    name = " ".join(map(str, arguments[1:3]))
    pipe = asyncio.subprocess.PIPE
    async with child(*arguments, stdout=pipe, stderr=pipe) as process, within(seconds, f"`{name}`"):
        output, errors = await process.communicate()
    if process.returncode:
        raise Failure(f"`{name}` ended with {process.returncode}: {errors.decode(errors='replace').strip()[-400:]}")
    return output.decode()

"""The command's standard output and error, whose reader must hold up no signal and no report."""

import os
import select
import threading
import time
from collections.abc import Callable

MOST_QUEUED = 8 << 20
PIECE = 64 << 10
LONGEST_WRITE_SECONDS = 0.5


class Stream:
    """A thread does the writing. What a reader who has stopped leaves no room for is dropped."""

    def __init__(self, descriptor: int, on_closed: Callable[[], None]) -> None:
        self.descriptor = descriptor
        self.on_closed = on_closed
        self.queue = bytearray()
        self.changed = threading.Condition()
        self.last_progress = time.monotonic()
        self.error: OSError | None = None
        threading.Thread(target=self.drain, daemon=True).start()

    def write(self, data: bytes, *, may_drop: bool = True) -> bool:
        """False if it was dropped."""
        with self.changed:
            while may_drop and len(self.queue) >= MOST_QUEUED:
                if time.monotonic() - self.last_progress >= LONGEST_WRITE_SECONDS:
                    return False
                self.changed.wait(LONGEST_WRITE_SECONDS)
            if not self.queue:
                self.last_progress = time.monotonic()
            if self.error is None:
                self.queue += data
                self.changed.notify_all()
        return True

    def flush(self, seconds: float) -> bool:
        """False if some is still unwritten after that time."""
        with self.changed:
            return self.changed.wait_for(lambda: not self.queue, seconds)

    def drain(self) -> None:
        while self.error is None:
            with self.changed:
                self.changed.wait_for(lambda: self.queue)
                piece = bytes(self.queue[:PIECE])
            try:
                select.select([], [self.descriptor], [])
                size = os.write(self.descriptor, piece)
            except BlockingIOError:
                continue
            except OSError as error:
                self.error = error
                if isinstance(error, BrokenPipeError):
                    self.on_closed()
                size = 0
            with self.changed:
                del self.queue[: size if self.error is None else None]
                self.last_progress = time.monotonic()
                self.changed.notify_all()


class Console:
    """Both streams; as one if they lead to the same file, so that their lines do not mix."""

    def __init__(self, on_closed: Callable[[], None]) -> None:
        self.errors = Stream(2, on_closed)
        self.output = self.errors if os.path.sameopenfile(1, 2) else Stream(1, on_closed)
        self.has_told_of_loss = False

    def show_output(self, data: bytes) -> None:
        self.show(self.output, "output", data)

    def show_errors(self, data: bytes) -> None:
        self.show(self.errors, "error", data)

    def show(self, stream: Stream, name: str, data: bytes) -> None:
        if not stream.write(data):
            self.tell_of_loss(f"standard {name} is not being read, so some of it is dropped")
        elif stream.error is not None and not self.has_lost_reader():
            self.tell_of_loss(f"output is being lost: {stream.error.strerror}")

    def tell_of_loss(self, text: str) -> None:
        if not self.has_told_of_loss:
            self.has_told_of_loss = True
            self.say(text)

    def say(self, text: str) -> None:
        self.errors.write(f"xlaunch: {text}\n".encode(errors="replace"), may_drop=False)

    def has_lost_reader(self) -> bool:
        return any(isinstance(each.error, BrokenPipeError) for each in (self.output, self.errors))

    def finish(self, must_go: Callable[[], bool], patience: float = 2) -> None:
        """A slow reader gets everything, unless we must go."""
        while not self.output.flush(patience):
            if must_go():
                self.tell_of_loss("standard output is not being read, so some of it is dropped")
                break
        self.show_output(b"")  # tells of a last write that failed
        while not self.errors.flush(patience) and not must_go():
            pass

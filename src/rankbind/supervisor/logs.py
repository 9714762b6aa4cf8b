"""Which of the ranks' streams go to files and which to the console, and where the files lie."""

from __future__ import annotations

import errno
import os
import socket
from string import Template

from ..base.errors import UsageError
from ..base.files import raise_open_limit
from ..base.hints import Callable, Mapping, Sequence
from ..base.options import Options
from ..base.text import say, shown
from .error_files import make_private_folder
from .loop import Loop
from .model import Child, LocalJob
from .processes import fork_helper
from .relay import Copier, Route, warn_unsaved

_STREAMS = {1: "stdout", 2: "stderr"}
_OWN_MESSAGES = (-1, 2)  # the key, among the ranks' streams, of the pipe for rankbind's own lines
_FULL = (errno.ENOSPC, errno.EDQUOT)
_LABEL = "[rank${rank}]: "
_TORCHRUNS_LABEL = "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE"


def _is_shown(child: Child, options: Options) -> bool:
    if options.local_ranks_filter and child.local_rank not in options.local_ranks_filter:
        return False
    number = child.local_rank if child.rank is None else child.rank
    return not options.show_ranks or any(number in span for span in options.show_ranks)


def _chosen(streams: Mapping[int | None, int] | None, child: Child) -> int:
    return streams.get(child.local_rank, streams.get(None, 0)) if streams else 0


def _label(child: Child, host: str, options: Options) -> bytes:
    if child.rank is None:
        return b""  # an agent such as torchrun numbers its workers itself
    text = options.log_line_prefix_template or os.environ.get(_TORCHRUNS_LABEL) or _LABEL
    macros = {"rank": child.rank, "local_rank": child.local_rank, "hostname": host}
    return os.fsencode(Template(text).safe_substitute(macros, role_name=options.role or "default"))


class Logs:
    """The logs of the ranks that one supervisor starts. Call `open` for each attempt."""

    def __init__(self, local_job: LocalJob, options: Options) -> None:
        self._local_job = local_job
        self._options = options
        self._tee = options.tee
        if options.log_dir and options.tee is None and options.redirects is None:
            self._tee = {None: 3}
        self._has_warned = False
        self._folder = self._job_folder()
        self._writers: dict[tuple[int, int], int] = {}  # by local rank and stream
        self.error_files: dict[int, str] = {}
        self.hidden_stderr: dict[int, str] = {}
        # Each child needs a pipe and a file for each of two streams.
        raise_open_limit(os.sysconf("SC_OPEN_MAX") + 6 * len(local_job.children))

    def _job_folder(self) -> str | None:
        options, local_job = self._options, self._local_job
        if options.log_dir == os.devnull:
            return None
        if options.log_dir:
            return os.path.join(os.path.abspath(options.log_dir), local_job.run_id)
        if not any(self._saved(child) for child in local_job.children):
            return None
        folder = make_private_folder(f"rankbind-{local_job.run_id}-")
        if not folder:
            say(f"warning: no log files on {local_job.host}: give a --log-dir that can be written")
        elif local_job.starts_ranks or local_job.children[0].local_rank == 0:
            pattern = folder if local_job.starts_ranks else folder.rpartition("-")[0] + "-*"
            say(f"the logs of {local_job.host} are in {pattern}; --log-dir chooses the place")
        return folder

    def _saved(self, child: Child) -> int:
        return _chosen(self._tee, child) | _chosen(self._options.redirects, child)

    def open(self, attempt: int) -> Relay:
        self.error_files, self.hidden_stderr = {}, {}
        children = self._local_job.children
        # A child prints rankbind's first lines while other ranks may be printing already. They go
        # through the relay too, or they could land in the middle of a rank's line.
        pipe, self._writers[_OWN_MESSAGES] = os.pipe()
        routes = [Route(pipe, 2, b"", None, "", is_shown=True, is_shown_if_unsaved=True)]
        routes += [route for child in children for route in self._routes(child, attempt)]
        return Relay(routes, shares_console=len(children) != self._local_job.world_size)

    def _routes(self, child: Child, attempt: int) -> list[Route]:
        files = self._create_files(child, attempt)
        is_visible = _is_shown(child, self._options)
        label = _label(child, self._local_job.host, self._options)
        routes = []
        for stream in _STREAMS:
            file, path = files.get(stream, (None, ""))
            is_redirected = self._saved(child) & ~_chosen(self._tee, child) & stream
            on_console = is_visible and not (is_redirected and file is not None)
            if file is None and not on_console:
                self._writers[child.local_rank, stream] = os.open(os.devnull, os.O_WRONLY)
                continue
            if stream == 2 and not on_console:
                self.hidden_stderr[child.local_rank] = path
            pipe, self._writers[child.local_rank, stream] = os.pipe()
            routes.append(Route(pipe, stream, label, file, path, on_console, is_visible))
        return routes

    def _create_files(self, child: Child, attempt: int) -> dict[int, tuple[int, str]]:
        if not self._folder:
            return {}
        name = self._local_job.host if child.rank is None else str(child.rank)
        path = os.path.join(self._folder, f"attempt_{attempt}", name)
        files = {}
        try:
            folder = _make_new_folder(path)
            self.error_files[child.local_rank] = os.path.join(folder, "error.json")
            for stream, stream_name in _STREAMS.items():
                if self._saved(child) & stream:
                    path = os.path.join(folder, f"{stream_name}.log")
                    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
                    files[stream] = os.open(path, flags, 0o666), path
        except OSError as error:
            if error.errno not in _FULL and attempt == 0 and self._options.log_dir:
                given = shown(self._options.source("log_dir"), self._options.log_dir)
                raise UsageError(
                    f"{given}: cannot write there on {self._local_job.host}: {error.strerror}",
                    "name a folder that every node can write to",
                ) from None
            if not self._has_warned:
                self._has_warned = True
                warn_unsaved(path, error)
        return files

    def start(self, child: Child, variables: Mapping[str, str]) -> None:
        """Start the forked child with its own stdout and stderr."""

        def before_exec() -> None:
            for stream in _STREAMS:
                os.dup2(self._writers[child.local_rank, stream], stream)

        own_messages = self._writers[_OWN_MESSAGES]
        os.dup2(own_messages, 2)
        try:
            child.start(variables, before_exec)
        finally:
            os.dup2(own_messages, 2)  # exec has failed, and the reason must not be hidden

    def close_writers(self) -> None:
        while self._writers:
            os.close(self._writers.popitem()[1])


def _make_new_folder(path: str) -> str:
    """Create `path`, or `path.1`, `path.2` and so on if an earlier run with this id has it."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    candidate, copies = path, 0
    while True:
        try:
            os.mkdir(candidate)
            return candidate
        except FileExistsError:
            copies += 1
            candidate = f"{path}.{copies}"


class Relay:
    """The supervisor's handle on the relay process."""

    def __init__(self, routes: Sequence[Route], shares_console: bool) -> None:
        self._control, far_end = socket.socketpair()
        self._unanswered = 0
        given = [route.pipe for route in routes]
        given += [route.file for route in routes if route.file is not None]
        with far_end:
            self.pid = fork_helper(
                lambda: Copier(routes, far_end, shares_console).run(),
                keep=[1, 2, far_end.fileno(), *given],
            )
        for descriptor in given:
            os.close(descriptor)

    def catch_up(self, loop: Loop, timeout: float, is_hurried: Callable[[], object]) -> None:
        """Wait until the output so far is written. `timeout` counts from when `is_hurried()`."""
        try:
            self._unanswered += self._control.send(b"?", socket.MSG_DONTWAIT)
        except OSError:
            pass  # it has copied everything, and ended
        loop.add_reader(self._control.fileno(), self._take_answers)
        loop.run_until(lambda: not self._unanswered or is_hurried())
        loop.run_until(lambda: not self._unanswered, timeout)
        loop.remove_reader(self._control.fileno())

    def _take_answers(self) -> None:
        try:
            answers = self._control.recv(4096, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            answers = b""
        self._unanswered = self._unanswered - len(answers) if answers else 0  # 0 if it has ended

    def close(self) -> None:
        self._control.close()

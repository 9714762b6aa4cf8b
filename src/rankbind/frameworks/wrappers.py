"""Programs whose one job is to start the command that follows their own arguments. Pure."""

from __future__ import annotations

import os

from ..base.hints import Record, Sequence

_THE_REST = "*"


class Wrapper(Record):
    names: str
    valued: str = ""  # flags that take a value
    switches: str = ""  # and those that take none
    verbs: str = ""  # one of these must come first, as in `uv run`
    operands: int = 0  # before the command, such as an image


# fmt: off
_WRAPPERS = (
    Wrapper("env", "-u -C --unset --chdir", "- -i --ignore-environment"),
    Wrapper("exec command nohup setsid", "-a", "-c -l -p -w --wait"),
    Wrapper("time", "-f -o --format --output", _THE_REST),
    Wrapper("timeout", "-k -s --kill-after --signal", _THE_REST, operands=1),
    Wrapper("nice ionice stdbuf", "-n -c -i -o -e --adjustment --class", _THE_REST),
    Wrapper("taskset chrt", "", _THE_REST, operands=1),
    Wrapper("numactl", "-N -C -m -i -p --cpunodebind --physcpubind --membind --interleave "
            "--preferred", _THE_REST),
    Wrapper("uv", "-p -w --python --with --with-editable --with-requirements --extra --group "
            "--package --project --directory --env-file --index --cache-dir",
            "-q -v -n --quiet --verbose --offline --frozen --locked --active --isolated --no-sync "
            "--no-project --no-dev --no-cache --all-extras --all-groups --all-packages", "run"),
    Wrapper("conda mamba micromamba", "-n -p -r --name --prefix --root-prefix --cwd",
            "--no-capture-output --live-stream", "run"),
    Wrapper("pixi poetry pipenv pdm hatch", "-e -C --environment --manifest-path --directory",
            "--frozen --locked", "run"),
    Wrapper("apptainer singularity", "-B -H -o -S -W --bind --mount --env --env-file --overlay "
            "--pwd --cwd --home --scratch --workdir --no-mount --app --network --hostname",
            _THE_REST, "exec run", 1),
    Wrapper("docker podman podman-hpc", "-e -v -w -u -p --env --env-file --volume --mount --gpus "
            "--device --workdir --user --name --network --net --ipc --shm-size --ulimit --cap-add",
            "-i -t -it --rm --init --privileged --gpu --mpi --nccl", "run", 1),
    Wrapper("enroot", "-c -e -m --conf --env --mount", "-r -w --root --rw", "start", 1),
    Wrapper("shifter", "-m --image --module --volume --env"),
    Wrapper("nsys", _THE_REST, "", "profile launch"),
    Wrapper("strace", "-e -o -s", "-f -ff -c -t -tt -T"),
)
# fmt: on
_BY_NAME = {name: wrapper for wrapper in _WRAPPERS for name in wrapper.names.split()}


def is_assignment(word: str) -> bool:
    return "=" in word and word.partition("=")[0].removesuffix("+").isidentifier()


def program_position(words: Sequence[str]) -> int:
    """The index of the program after all wrappers.

    A wrapper with unknown flags counts as the program.
    """
    position = 0
    while wrapper := _BY_NAME.get(os.path.basename(words[position])):
        if not (length := _own_words(wrapper, words[position:])):
            break
        position += length
    return position


def _own_words(wrapper: Wrapper, words: Sequence[str]) -> int:
    verbs, operands, valued = wrapper.verbs.split(), wrapper.operands, wrapper.valued.split()
    position = 1
    while position < len(words):
        word, following = words[position], "".join(words[position + 1 : position + 2])
        if word in valued:
            position += 1
        elif word.startswith("-"):
            is_switch = wrapper.switches == _THE_REST or word in ("--", *wrapper.switches.split())
            has_value = "=" in word or word[:2] in valued
            if not (is_switch or has_value or following.startswith("-") or following in verbs):
                if wrapper.valued != _THE_REST:
                    return 0
                position += 1
        elif verbs:
            if word not in verbs:
                return 0
            verbs = []
        elif operands:
            operands -= 1
        elif not is_assignment(word):
            return position
        position += 1
    return 0

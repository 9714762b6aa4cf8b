"""The emulator does what its README says. Most programs call it directly, without torch."""

import json
import sys
import textwrap

import pytest

from support import local, simgpu

START = """
import ctypes, os, sys, time
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
lib = ctypes.CDLL(None)
"""
JOIN = """
class Id(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char * 128)]

FLOAT, SUM = 7, 0
rank, comm, data = int(os.environ["RANK"]), c_void_p(), (c_float * 2)()
data[0] = rank + 1
lib.cudaSetDevice(int(os.environ.get("DEVICE", rank)))
joined = lib.ncclCommInitRank(byref(comm), 2, Id(sys.argv[1].encode()), rank)

def all_reduce(count=1):
    lib.ncclAllReduce(data, data, c_size_t(count), FLOAT, SUM, comm, None)

def ends(seconds):
    deadline = time.monotonic() + seconds
    while lib.cudaStreamQuery(None) and time.monotonic() < deadline:
        time.sleep(0.01)
    return not lib.cudaStreamQuery(None)
"""


@pytest.fixture
def two_ranks():
    """What each of two ranks prints."""

    def run(body, **knobs):
        code = START + JOIN + textwrap.dedent(body)
        command = [sys.executable, "-c", code, f"simgpu-{local.free_port()}"]
        ranks = [local.start(*command, env=simgpu.variables(RANK=n, **knobs)) for n in (0, 1)]
        return [local.succeeded(local.finish(rank)).stdout.strip() for rank in ranks]

    return run


@pytest.mark.parametrize(
    ("mask", "buses"),
    [("2,0", "a2 a0"), ("1,7,0", "a1"), ("1,1", ""), ("", ""), ("GPU-a2,GPU-a1", "a2 a1")],
)
def test_cuda_and_rankbind_see_the_same_gpus_through_a_mask(mask, buses):
    code = """
    count, text = c_int(), ctypes.create_string_buffer(32)
    lib.cudaGetDeviceCount(byref(count))
    for device in range(count.value):
        lib.cudaDeviceGetPCIBusId(text, 32, device)
        print(text.value.decode().lower())
    """
    emulator = simgpu.prefix(SIMGPU_DEVICES=3, CUDA_VISIBLE_DEVICES=mask)
    seen = local.succeeded(
        local.run(*emulator, sys.executable, "-c", START + textwrap.dedent(code))
    )
    addresses = [f"0000:{bus}:00.0" for bus in buses.split()]
    assert seen.stdout.split() == addresses
    per_node = max(1, len(addresses))
    checked = local.run(*emulator, local.RANKBIND, "check", "--json", "--per-node", per_node)
    ranks = json.loads(checked.stdout)["nodes"][0]["ranks"]
    assert [address for rank in ranks for address in rank["devices"]] == addresses


def test_an_all_reduce_adds(two_ranks):
    assert two_ranks("all_reduce(); print(ends(60), data[0])") == ["True 3.0"] * 2


@pytest.mark.parametrize("passes", [0, 1])
def test_a_mismatch_hangs_or_passes(two_ranks, passes):
    body = f"all_reduce(1 + rank); print(ends({60 if passes else 0.5}))"
    assert two_ranks(body, SIMGPU_MISMATCH_PASSES=passes) == [str(bool(passes))] * 2


@pytest.mark.parametrize("buffered", [0, 4])
def test_ranks_that_both_send_first_need_a_buffer(two_ranks, buffered):
    body = f"""
    lib.ncclSend(data, c_size_t(1), FLOAT, 1 - rank, comm, None)
    lib.ncclRecv(data, c_size_t(1), FLOAT, 1 - rank, comm, None)
    print(ends({60 if buffered else 0.5}), data[0])
    """
    expected = ["True 2.0", "True 1.0"] if buffered else ["False 1.0", "False 2.0"]
    assert two_ranks(body, SIMGPU_BUFFERED_BYTES=buffered) == expected


@pytest.mark.parametrize("buffered", [0, 4])
def test_only_a_buffer_lets_a_broadcasts_root_go_on(two_ranks, buffered):
    body = """
    if rank == 0:
        lib.ncclBcast(data, c_size_t(1), FLOAT, 0, comm, None)
        print(ends(0.5))
    """
    assert two_ranks(body, SIMGPU_BUFFERED_BYTES=buffered)[0] == str(bool(buffered))


@pytest.mark.parametrize(("notices", "error"), [(0, "0"), (1, "6")])
def test_a_dead_peer_is_noticed_only_as_over_a_network(two_ranks, notices, error):
    body = f"""
    if rank == 0:
        all_reduce()
        error, deadline = c_int(), time.monotonic() + {60 if notices else 0.5}
        while not error.value and time.monotonic() < deadline and not ends(0.05):
            lib.ncclCommGetAsyncError(comm, byref(error))
        print(error.value)
    """
    assert two_ranks(body, SIMGPU_PEER_ERROR=notices)[0] == error


def test_two_ranks_on_one_gpu_are_refused(two_ranks):
    assert two_ranks("print(joined)", DEVICE=0) == ["5", "5"]  # ncclInvalidUsage


@pytest.mark.parametrize("version", simgpu.VERSIONS)
def test_the_kernels_that_object_collectives_need_compute(version):
    code = """
    import torch
    x = torch.tensor([5, 7, 11], device="cuda")
    print(*[value.item() for value in (x.sum(), x[1] + 3, x[0] - x[2], max(x.split(1)))])
    """
    result = local.run(simgpu.python(version), "-c", textwrap.dedent(code), env=simgpu.variables())
    assert local.succeeded(result).stdout.split() == ["23", "10", "-6", "11"]

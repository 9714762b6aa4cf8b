"""A watched loader's workers are left as they were, and still give their lines."""

import json
import sys

from support import cases, local
from support.needs import need_modules

SCRIPT = """
import ctypes, glob, json, os, signal, subprocess, threading, time
import torch

def masks(text):
    return [line for line in text.splitlines() if line.startswith(("SigBlk", "SigCgt"))]

def set_up(_):
    for number in (signal.SIGURG, 59):
        signal.signal(number, lambda number, _: told.append(number))

class Samples(torch.utils.data.Dataset):
    def __init__(self, count, seconds):
        self.count, self.seconds = count, seconds

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return ctypes.CDLL(None).usleep(int(self.seconds * 1e6)), len(told)  # CULPRIT

class Masks(Samples):
    def __getitem__(self, index):
        child = subprocess.check_output(["cat", "/proc/self/status"], text=True)
        return masks(open("/proc/self/status").read()) + masks(child)

def loader(data, **more):
    return torch.utils.data.DataLoader(data, batch_size=None, num_workers=1, **more)

def files():
    folders = os.environ.get("PYTHONPATH", "").split(":")
    return sum(len(glob.glob(f"{folder}/[0-9]*")) for folder in folders if folder)

def epochs():
    for _ in range(6):
        list(loader(Samples(1, 0)))
        counts.append(files())

told, counts = [], []
thread = threading.Thread(target=epochs)
thread.start(), thread.join()
seen = list(loader(Masks(1, 0)))
harm = sum(map(any, loader(Samples(STEPS, 0.15), worker_init_fn=set_up)))
print(json.dumps({"masks": seen, "harm": harm, "new files": counts[-1] - counts[0]}))
"""


def test_no_signal_mask_or_file_shows(tmp_path):
    need_modules("torch")
    script, report = tmp_path / "train.py", tmp_path / "report.json"

    def run(steps, *flags):
        script.write_text(SCRIPT.replace("STEPS", str(steps)))
        words = ["run", "--per-node", 1, "--device", "cpu", *flags, sys.executable, script]
        return json.loads(local.succeeded(local.rankbind(*words, env=cases.OFFLINE)).stdout)

    plain, watched = run(1), run(30, "--report", report)
    # faulthandler, which explains a crash, also catches SIGILL and SIGABRT.
    for seen in (plain, watched):
        caught = int(seen["masks"][0].pop(1).split()[1], 16)
        seen["caught"] = caught | 1 << 3 | 1 << 5
    assert watched == plain and not watched["harm"] and not watched["new files"]
    (found,) = [
        f for f in json.loads(report.read_text())["findings"] if f["code"] == "loader-bound"
    ]
    assert SCRIPT.splitlines()[found["line"] - 1].endswith("# CULPRIT")

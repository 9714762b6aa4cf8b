"""The secret filter hides credentials, and leaves the rest of a message readable."""

import base64
import json
import os
import random
import string
import subprocess
import sys
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankbind.base import secrets
from rankbind.base.secrets import mask, mask_variable
from rankbind.base.text import clip
from rankbind.supervisor import error_files
from support import local
from support.cluster import LAB
from support.local import rankbind, succeeded
from support.needs import need

JOB = {
    "HOSTNAME": "gpu-a100-07",
    "SLURMD_NODENAME": "gpu-a100-07",
    "SLURM_JOB_NODELIST": "gpu-a100-[07-12]",
    "MASTER_ADDR": "nid001234",
    "FIRST": "nid001234",
    "REGISTRY": "models.example.org",
    "BASE": "meta-llama/Llama-3.1-8B-Instruct",
    "MODEL": "resnet50_v2",
    "EXPERIMENT": "sweep-2026-lr3",
    "STAGE": "training",
    "RATE": "0.000125",
    "PWD": "/scratch/me/sweep-2026-lr3",
    "HF_TOKEN_PATH": "/home/me/.cache/token",
    "MAX_TOKENS": "524288",
    "TOKENIZERS_PARALLELISM": "false",
    "USE_AUTH": "true",
    "DB_PASS": "test",
}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OPENAI_APIKEY", "abcdefgh"),
        ("DB_PASS", "hunter2"),
        ("MYSQL_PWD", "12345678"),
        ("SLURM_JWT", "a.b.c.d.e"),
        ("API_KEY_2", 'it\'s "quoted" \\ a+b/c'),
        ("AWS_SECRET_ACCESS_KEY", "/JalrXUtnFEMI/K7MDENG/bPxRfiCYx3AMPL4KzY"),
        ("UPLOAD", "correct-horse-battery"),
        ("VAULT", "Tr0ub4dor&3"),
        ("X", "hunter2hunter2"),
        ("DB_PASSWORD", "/starts-with-a-slash"),
        ("SERVICE", "dotted.value.1234"),
        ("ALERTS", "https://hooks.example.org/services/T0/B0/abcd"),
        ("LICENCE", "123e4567-e89b-12d3-a456-426614174000"),
    ],
)
@pytest.mark.parametrize("spell", [str, repr, json.dumps, lambda text: quote(text, safe="")])
def test_a_variables_value_is_hidden_whatever_its_name(name, value, spell):
    masked = mask(f"cannot log in with {spell(value)}.", {**JOB, name: value})
    assert masked.replace("'", "").replace('"', "") == f"cannot log in with ${name}."


def test_a_password_within_a_variable_is_hidden_by_itself_too():
    environ = {"DATABASE_URL": "postgres://me:hunter2x@db/runs", "ARGS": "--lr 1 --token abc-123"}
    assert mask("tried hunter2x and abc-123", environ) == "tried (hidden) and (hidden)"


@pytest.mark.parametrize(
    "template",
    [
        "https://{}@host/",
        "redis://:x{}@host:6379",
        ":x{}@tcp(db:3306)",
        "Authorization: {}",
        "sent Bearer {} to it",
        "{{'Cookie': '{}', 'Accept': 'json'}}",
        '{{"api_key": "{}"}}',
        '{{\\"clientSecret\\": \\"{}\\"}}',
        "X-Api-Key: {}",
        "{{'token': b'{}'}}",
        "AccountKey={}",
        "Config(user='me', password='{}')",
        "host=db password={} port=5432",
        "Invalid token: {}.",
        "env WANDB_KEY={} python",
        "python train.py --hf-token {} --lr 1",
        "python train.py --pass={}",
    ],
)
def test_a_credential_is_known_by_its_place(template):
    expected = template.replace(":x{}", "{}").format("(hidden)")
    assert mask(template.format("s3cret-w0rd"), {}) == expected


@pytest.mark.parametrize("before", ["token=", "access_token: ", "Pwd=", "--secret ", "A_KEY="])
def test_a_clear_name_gives_even_a_plain_word_away(before):
    assert mask(f"{before}hunter", {}) == f"{before}(hidden)"


@pytest.mark.parametrize("login", ["me:p@ss", "me:pa/ss", "me:p%40ss!"])
def test_a_password_in_a_url_may_have_any_sign(login):
    assert mask(f"https://{login}@host/a", {}) == "https://(hidden)@host/..."


def _tokens(seed):
    pick = random.Random(seed)

    def of(alphabet, length):
        return "".join(pick.choices(alphabet, k=length))

    return [
        "hf_" + of(string.ascii_letters, 34),
        "AKIA" + of(string.ascii_uppercase + "234567", 16),
        of(string.ascii_letters + string.digits, 32),
        pick.randbytes(20).hex(),
        base64.b64encode(pick.randbytes(30)).decode(),
        base64.urlsafe_b64encode(pick.randbytes(33)).decode(),
    ]


def test_nearly_every_random_token_is_hidden_with_nothing_else_to_go_by():
    for kind in zip(*map(_tokens, range(300)), strict=True):
        missed = [token for token in kind if mask(f"bad {token}.", {}) != "bad (hidden)."]
        assert len(missed) <= 6, missed


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (
            "for url: https://api.example.org/bot123:AAHd/send",
            "for url: https://api.example.org/...",
        ),
        ("to 'https://h.example.org:8443/0f8fad5b-d9cb'.", "to 'https://h.example.org:8443/...'."),
        ("(see s3://bucket/key?X-Amz-Signature=abc), later", "(see s3://bucket/...), later"),
        ("https://host?code=abc&state=1 failed", "https://host/... failed"),
        ("https://host:8080/@scope/name", "https://host:8080/..."),
        ("exceeded with url: /bot123:AAHd/send (Caused by", "exceeded with url: /... (Caused by"),
        (
            "Invalid URL 'example.org/hook/abc': No scheme",
            "Invalid URL 'example.org/...': No scheme",
        ),
        ("next=https%3A%2F%2Fhost%2Fhook%2Fabc", "next=https%3A%2F%2Fhost/..."),
    ],
)
def test_a_url_keeps_only_its_scheme_and_host(text, kept):
    assert mask(text, {}) == kept


@pytest.mark.parametrize(
    "error",
    [
        lambda command: subprocess.CalledProcessError(22, command),
        lambda command: subprocess.CalledProcessError(-9, command),
        lambda command: subprocess.TimeoutExpired(command, 5),
    ],
)
@pytest.mark.parametrize(
    "command",
    [
        ["curl", "-u", "ada:hunter", "host"],
        ("curl", "hunter"),
        "curl 'hunter' | tee log\ncurl hunter",
        "LOGIN=hunter curl host",
    ],
)
def test_a_failed_command_keeps_only_its_program(error, command):
    assert mask(str(error(command)), {}) == str(error("curl ..."))


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("failed to run sshpass -p hunter ssh host\nagain", "failed to run sshpass ...\nagain"),
        ("upload failed: curl --user ada:hunter host", "upload failed: curl ..."),
        ("No such file: 'docker login -u ada -p hunter'", "No such file: 'docker ..."),
        ("CompletedProcess(args=['mysql', '-phunter'])", "CompletedProcess(args=['mysql ..."),
    ],
)
def test_so_does_a_command_line_in_a_scripts_own_message(text, kept):
    assert mask(text, {}) == kept


def test_all_that_follows_the_start_of_a_private_key_is_hidden():
    text = "bad -----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----"
    assert mask(text, {}, is_ours=True) == "bad -----BEGIN RSA PRIVATE KEY(hidden)"
    assert "abc" not in mask(text, {})


def test_our_own_advice_keeps_its_options():
    advice = "Fix: use 'srun -n 2 rankbind run --per-node 2 x'"
    assert mask(advice, {}, is_ours=True) == advice


def test_colours_are_removed_and_cannot_hide_a_secret():
    text = "\x1b[1mError\x1b[0m: token=\x1b[1;31mhunter\x1b[m \x1b[2J"
    assert mask(text, {}) == "Error: token=(hidden) \x1b[2J"


@pytest.mark.parametrize(
    "text",
    [
        "rank 3 on gpu-a100-07 of gpu-a100-[07-12] cannot reach nid001234:29500 (10.0.0.12)",
        "training meta-llama/Llama-3.1-8B-Instruct, resnet50_v2 from models.example.org",
        "at /scratch/me/sweep-2026-lr3/test/train.py:12, with 0.000125 and 524288: false",
        "No such file: '/home/me/.cache/token' or token=/run/secrets/hf",
        "/hub/models--Qwen--Qwen2.5-VL-7B/snapshots/cc594898137f460bfe9f0759e9844b3ce807cfb5/a.bin",
        "Expected a value in [0, 1], but got -inf; size -1 is invalid; try `pip install -U a`",
        "ValueError: Output directory exists. Use --overwrite_output_dir to overcome.",
        "cannot reach tcp://node01:29500, https://example.org/ or file:///scratch/store",
        "me@example.org and image:1.2@sha256:abc",
        "CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has a total capacity of 79.15 GiB",
        "try setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
        'Missing key(s) in state_dict: "model.layers.0.self_attn.q_proj.weight".',
        "KeyError: 'input_ids'; unknown key: foo_bar_1; key=layers.0.bias; forward pass: step_1000",
        "pad_token=<|endoftext|>, eos_token_id=128009, max_tokens=512, token=None, token: expected",
        "give all ranks the same --token or RANKBIND_TOKEN; --use-auth-token --lr 1",
        "WorkNCCL(SeqNum=12, OpType=ALLREDUCE, NumelIn=1024, NumelOut=1024, Timeout(ms)=600000)",
        "undefined symbol: _ZN3c104cuda9SetDeviceEi2ErrorC2ENS_14SourceLocationESs",
        "frame #0: c10::Error::Error + 0x57 (0x00007f3a9c2b4d87 in /lib/libc10.so)",
        "CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmStridedBatchedEx(handle, opa)`",
        "Qwen2VLForConditionalGeneration, XLMRobertaForSequenceClassification, GPT2LMHeadModel",
        "ScaledDotProductEfficientAttentionBackward0 returned nan; cudaIpcOpenMemHandle failed",
        "cudaDeviceGetByPCIBusId, Seq2SeqMoEModelOutput, Conv2dBiasFollowedByBatchNorm2dPattern",
        'PASSWORD="" is empty, and /etc/passwd: permission denied; exit code=E_FAIL_12',
        "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1",
        "GPU-8f6c2d1e-3b4a-4c5d-9e7f-0a1b2c3d4e5f at 0000:4e:00.0 on trainer-7d9f8b6c5-x2k4p",
        "[/pytorch/third_party/gloo/gloo/transport/tcp/pair.cc:534] Connection closed by peer",
        "hf_hub_download failed for TinyLlama/TinyLlama-1.1B-Chat-v1.0 and stabilityai/sdxl-turbo",
        "mistralai/Mixtral-8x22B-Instruct-v0.1 deepseek-ai/DeepSeek-R1-Distill-Qwen-32B",
    ],
)
def test_an_ordinary_message_stays_as_it_is(text):
    assert mask(text, JOB) == text


PIECES = st.sampled_from(
    [
        *(*"=:@/?&'\" \n$(),.-\\é", "://", "--", "token", "password", "key", "Bearer", "Cookie"),
        *(
            "(hidden)",
            "hidden",
            "hunter2",
            "A_KEY",
            "x7Kq2LmZ9pR4vB8nW3cY6tHs",
            "https",
            "a-b-c-d-e",
        ),
        *(
            "Command '",
            "' died ",
            " -u",
            "url",
            "\x1b[",
            "m",
            "curl",
            "-----BEGIN ",
            "PRIVATE KEY-----",
            "\udc80",
        ),
    ]
)
TEXTS = st.lists(PIECES, max_size=20).map("".join)


@given(TEXTS, st.dictionaries(st.sampled_from(["A_KEY", "DB_PASS", "OTHER"]), TEXTS))
def test_masking_twice_is_masking_once(text, environ):
    once = mask(text, environ)
    assert mask(once, environ) == once


@pytest.mark.parametrize(
    "unit",
    [
        "token=",
        "key=a.",
        "key=/",
        "a:b@",
        "://",
        "'password':'",
        "--token ",
        "aB3",
        "key_",
        "a -b ",
        "Command '",
        "url: /",
    ],
)
def test_the_work_grows_no_faster_than_the_text(unit):
    def lines_run(text):
        lines = 0

        def count(frame, event, argument):
            nonlocal lines
            lines += 1
            return count

        before = sys.gettrace()
        sys.settrace(count)
        try:
            mask(text, {})
        finally:
            sys.settrace(before)
        return lines

    assert lines_run(unit * 1200) < 5 * lines_run(unit * 300)


def test_a_variable_that_is_set_later_is_masked_from_then_on():
    environ = {}
    assert mask("hunter22", environ) == "hunter22"
    environ["DB_PASS"] = "hunter22"
    assert mask("hunter22", environ) == "$DB_PASS"


def test_a_variable_that_is_shown_on_purpose_loses_only_its_secrets():
    environ = {"A": "some-odd-value", "B": "https://me:pw@host/", "C_KEY": "abc", "D_KEY": "1"}
    shown = [mask_variable(name, environ) for name in environ]
    assert shown == ["some-odd-value", "https://(hidden)@host/", "(hidden)", "1"]


def test_the_filter_runs_by_itself_on_the_oldest_python_of_a_rank():
    python = LAB / "python3.8/bin/python"
    need(python.exists(), "Python 3.8 is not installed (see tests/lab/install)")
    code = f"""
import __future__, sys
before, filter = set(sys.modules), {{}}
exec(open({secrets.__file__!r}, "rb").read(), filter)
print(filter["mask"]("hunter2 ?token=abc", {{"DB_PASS": "hunter2"}}), set(sys.modules) - before)"""
    assert (
        succeeded(local.run(python, "-S", "-c", code)).stdout == "$DB_PASS ?token=(hidden) set()\n"
    )


def test_shortening_leaves_no_half_of_a_secret(monkeypatch, tmp_path):
    monkeypatch.setitem(os.environ, "DB_PASS", "first-half\nsecond-half")
    assert clip("x" * 20 + " first-half\nsecond-half", 32) == "x" * 20 + " $DB_PASS"
    (tmp_path / "error.json").write_text(json.dumps({"message": "bad first-half\nsecond-half"}))
    assert error_files.summary(str(tmp_path / "error.json")) == "bad $DB_PASS"


def test_our_own_messages_are_masked():
    result = rankbind("run", "https://me:s3cret@host/train.sh")
    assert "https://(hidden)@host/..." in result.stderr
    assert "s3cret" not in result.stderr

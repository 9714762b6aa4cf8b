"""SageMaker training jobs, with or without its toolkit in the image."""

from __future__ import annotations

import json

from ..base import files
from ..base.errors import RankbindError
from .claim import Claim

RESOURCE_CONFIG = "/opt/ml/input/config/resourceconfig.json"


def read(claim: Claim) -> bool:
    environ = claim.environ
    if "SM_HOSTS" in environ:
        source, current = "SM_HOSTS", claim.need("SM_CURRENT_HOST")
        hosts = _parse(environ[source])
    elif isinstance(config := _parse(files.read(RESOURCE_CONFIG) or ""), dict):
        source, current, hosts = (
            RESOURCE_CONFIG,
            str(config.get("current_host")),
            config.get("hosts"),
        )
    else:
        return False
    if not isinstance(hosts, list) or not all(isinstance(host, str) for host in hosts):
        raise RankbindError(f"{source} is not a JSON list of hosts: {environ.get(source, hosts)!r}")
    if current not in hosts:
        raise RankbindError(
            f"SM_CURRENT_HOST={current} is not among the hosts of {source}: {hosts}"
        )
    # Text order, as given: algo-10 comes before algo-2.
    main = environ.get("SM_MASTER_ADDR", "")
    hosts.sort(key=lambda host: host != main)
    claim.put_hosts(hosts, source)
    claim.put("node_rank", hosts.index(current), source)
    claim.job_id = environ.get("TRAINING_JOB_NAME", "")
    return True


def _parse(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None

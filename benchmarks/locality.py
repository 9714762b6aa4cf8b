"""In the NUMA VM: how much of what a rank allocates lies next to its GPU."""

from collections.abc import Iterator

from common import HERE, scratch, table

from support import vm

SCRIPT = f""". {HERE.parent}/tests/vm/helpers.sh
add_driver
scenario ompi4 $ompi4 -n 4 $pages
scenario ompi4_prefix $ompi4 -n 4 rankbind run $pages
scenario ompi5 $ompi5 -n 4 $pages
scenario ompi5_prefix $ompi5 -n 4 rankbind run $pages
"""


def shares(result: vm.Result) -> str:
    ranks = zip(result.pages, vm.GPU_NODES, strict=True)
    return ", ".join(f"{pages.get(node, 0) / sum(pages.values()):.0%}" for pages, node in ranks)


def rows(results: dict[str, vm.Result]) -> Iterator[list[str]]:
    for version in (4, 5):
        name = f"ompi{version}"
        yield [f"Open MPI {version}", shares(results[name]), shares(results[f"{name}_prefix"])]


if __name__ == "__main__":
    with scratch() as folder:
        (folder / "job.sh").write_text(SCRIPT)
        results = vm.boot(folder, folder / "job.sh")
    table(("Ranks 0 to 3 under", "Its default binding", "With the prefix"), rows(results))

# For scripts in the NUMA VM. tests/support/vm.py sets $python, $programs, $lab and $overlay.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
ompi4=mpirun.openmpi
ompi5=$lab/ompi5/bin/mpirun
probe="$programs/vm_probe.sh ."
pages="$python -S $programs/vm_pages.py ."
load="$python -S $programs/load.py /run/ready"
deny_mempolicy="$python -S $programs/deny_mempolicy.py"
one_rank="env RANK=0 WORLD_SIZE=1"

scenario() { # scenario NAME COMMAND...
    mkdir "/run/$1"
    (
        name=$1 && cd "/run/$name" && shift
        ("$@") >/dev/null 2>stderr
        echo $? >status
        for file in *; do echo "@@ $name $file" && cat "$file"; done
    )
}

# The GPUs have no driver, so overlay its files. Their minors run against PCI order.
add_driver() {
    mount -t tmpfs driver /proc/driver && cp -r "$overlay/proc/driver/nvidia" /proc/driver/
    for n in 0 1 2 3; do mknod /dev/nvidia$n c 1 $((3 + 2 * n)); done
}

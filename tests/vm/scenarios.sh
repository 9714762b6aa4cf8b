# Runs in the NUMA VM. Each line at the end is a scenario; test_numa.py judges the files it leaves.
# The caller sets $python, $programs, $lab and $overlay.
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

in_cpuset() {
    job=/sys/fs/cgroup/job
    echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control && mkdir -p $job
    echo 6-11 >$job/cpuset.cpus && echo 1-2 >$job/cpuset.mems && echo 0 >$job/cgroup.procs
    "$@"
}

without_first_gpu() {
    job=/run/devices/job
    mkdir /run/devices && mount -t cgroup -o devices devices /run/devices && mkdir $job
    echo 'c 1:9 rwm' >$job/devices.deny && echo 0 >$job/cgroup.procs
    "$@"
}

# The GPUs have no driver, so overlay its files. Their minors run against PCI order.
add_driver() {
    mount -t tmpfs driver /proc/driver && cp -r "$overlay/proc/driver/nvidia" /proc/driver/
    for n in 0 1 2 3; do mknod /dev/nvidia$n c 1 $((3 + 2 * n)); done
}

inspect() { # inspect REPORT RANKS COMMAND...: start load.py's ranks, and look at them
    report=$1 ranks=$2 && shift 2
    mkdir -p /run/ready && rm -f /run/ready/*
    "$@" >/dev/null &
    job=$!
    until [ "$(ls /run/ready | grep -c json)" = "$ranks" ]; do
        kill -0 $job && sleep 0.2 || return
    done
    rankbind inspect --json --interval 0.1 $job >"$report.report"
    kill $job
    wait $job
}

far_from_the_gpu() {
    export CUDA_VISIBLE_DEVICES=0
    inspect fault 1 $one_rank taskset -c 0-3 $load --open /dev/nvidia3 --megabytes 64
    inspect fixed 1 $one_rank rankbind run $load --open /dev/nvidia3 --megabytes 64
}

two_ranks_on_one_gpu() {
    export CUDA_VISIBLE_DEVICES=1,2
    inspect fault 2 rankbind run --per-node gpu $load --open /dev/nvidia2
    inspect fixed 2 rankbind run --per-node gpu \
        sh -c "exec $load --open /dev/nvidia\$((2 - RANKBIND_DEVICE_INDEX))"
}

nearly_full_node() {
    set -- $(grep MemTotal /sys/devices/system/node/node3/meminfo)
    inspect fault 1 $one_rank numactl -N 3 --membind 3 $load --megabytes $(($4 * 81 / 102400))
    inspect fixed 1 $one_rank numactl -N 3 --preferred 3 $load --megabytes $(($4 * 81 / 102400))
}

scenario per_numa rankbind run --per-node numa $probe
scenario ompi4_default $ompi4 -n 2 rankbind run $probe
scenario ompi5_default $ompi5 -n 2 rankbind run $probe
scenario ompi4_bind_to $ompi4 -n 2 --bind-to core rankbind run $probe
scenario ompi5_bind_to $ompi5 -n 2 --bind-to core rankbind run $probe
scenario taskset taskset -c 4-11 rankbind run --per-node 2 $probe
scenario force taskset -c 0 rankbind run --per-node 2 --bind force $probe
scenario cpuset in_cpuset rankbind run --per-node 2 --bind force --memory bind $probe
scenario first_touch rankbind run --per-node 4 $pages
scenario preferred rankbind run --per-node 2 --memory preferred $pages
scenario bind rankbind run --per-node 4 --memory bind $pages
scenario interleave rankbind run --per-node 2 --memory interleave $pages
scenario inherited numactl --membind 2 rankbind run --per-node 2 --memory interleave $probe
scenario late env RANK=3 LOCAL_RANK=3 WORLD_SIZE=4 LOCAL_WORLD_SIZE=4 RANKBIND_MEET=off \
    $python $programs/vm_pages.py . late
scenario denied $deny_mempolicy rankbind run --per-node 2 --memory bind $probe
scenario strict $deny_mempolicy rankbind run --per-node 1 --memory bind --strict $probe

add_driver
scenario per_gpu rankbind run --per-node gpu $probe
scenario ompi4_gpu $ompi4 -n 4 rankbind run $pages
scenario ompi5_gpu $ompi5 -n 4 rankbind run $probe
scenario one_visible mpiexec.mpich -n 2 \
    sh -c "CUDA_VISIBLE_DEVICES=\$((3 - PMI_RANK)) exec rankbind run $probe"
scenario device_cgroup without_first_gpu rankbind run --per-node gpu $probe
rankbind plan --as openmpi >/run/rankfile
scenario ompi4_rankfile $ompi4 -n 4 --rankfile /run/rankfile $probe
scenario ompi5_rankfile $ompi5 -n 4 --map-by rankfile:file=/run/rankfile $probe
scenario hydra_flags mpiexec.mpich -n 4 $(rankbind plan --as hydra) $probe
scenario numactl_flags $(rankbind plan --as numactl --memory bind | head -1) $probe
scenario far far_from_the_gpu
scenario shared two_ranks_on_one_gpu
scenario full nearly_full_node
scenario checked sh -c "mpiexec.mpich -n 4 -bind-to core rankbind check --json >fault.report"

#!/bin/sh
# vm_probe.sh FOLDER: what numactl says about this rank.
rank=${LOCAL_RANK:-${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-0}}}
{ numactl --show; echo "index: $RANKBIND_DEVICE_INDEX"; echo "threads: $OMP_NUM_THREADS"; } > "$1/$rank"

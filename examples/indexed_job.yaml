# Two pods as one job. Its variables and pod names were tested, but no Kubernetes cluster has run it.
# A JobSet of one Job works the same. With several, the completion index repeats in each, so give
# every pod RANKBIND_NODE_RANK and RANKBIND_MASTER_ADDR.
apiVersion: v1
kind: Service
metadata: {name: train}
spec: {clusterIP: None, publishNotReadyAddresses: true, selector: {job-name: train}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: train
          image: image
          command: [rankbind, run, --nnodes=2, --per-node=gpu, python, train.py]
          resources: {limits: {nvidia.com/gpu: 4}}

# Two nodes as a PyTorchJob, for Kubeflow's training operator 1.8 or 1.9; see docs/starters.md.
# It has not run on a cluster. The operator sets the PET_* variables that `xlaunch run` reads.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: train
spec:
  nprocPerNode: auto # a process for each GPU
  runPolicy:
    backoffLimit: 40 # restarts, summed over the pods; preemptions count too
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      # Not ExitCode: that restarts only after 128 or more, and a preempted job exits with 75.
      restartPolicy: OnFailure
      template: &pod
        spec:
          terminationGracePeriodSeconds: 60 # more than --grace-period, in which the ranks save
          containers:
            - name: pytorch # the operator requires this name
              image: YOUR-IMAGE # with xlaunch and the program on its PATH
              workingDir: /work
              command: [xlaunch, run]
              args: [train_gpt, --data, text.txt, --out, out]
              env:
                - name: XLAUNCH_JOB_SECRET
                  valueFrom:
                    secretKeyRef: {name: train, key: secret}
              resources:
                limits:
                  nvidia.com/gpu: 8
              volumeMounts:
                - {name: work, mountPath: /work}
                - {name: shm, mountPath: /dev/shm}
          volumes:
            - name: work
              persistentVolumeClaim: {claimName: train} # ReadWriteMany
            - name: shm
              emptyDir: {medium: Memory}
    Worker:
      replicas: 1
      restartPolicy: OnFailure
      template: *pod

# Two nodes as an indexed Job, for Kubernetes 1.31 or later; see docs/starters.md.
# It has not run on a cluster. Pod 0 is train-0.train, which the headless Service publishes.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2 # these two and --nnodes must agree
  parallelism: 2
  backoffLimit: 8
  podFailurePolicy:
    rules:
      - action: Ignore # the pod is replaced, at no cost to the backoffLimit
        onPodConditions: [{type: DisruptionTarget}]
      - action: Ignore # preempted, with the state saved
        onExitCodes: {operator: In, values: [75]}
      - action: FailJob # a bad flag or a missing program, which no restart mends
        onExitCodes: {operator: In, values: [2, 126, 127]}
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      terminationGracePeriodSeconds: 60 # more than --grace-period, in which the ranks save
      containers:
        - name: train
          image: YOUR-IMAGE # with xlaunch and the program on its PATH
          workingDir: /work
          command:
            - xlaunch
            - run
            - --nnodes=2
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=train-0.train
          args: [train_gpt, --data, text.txt, --out, out]
          env:
            - name: XLAUNCH_JOB_SECRET
              valueFrom:
                secretKeyRef: {name: train, key: secret}
          resources:
            limits:
              nvidia.com/gpu: 8 # a process for each
          volumeMounts:
            - {name: work, mountPath: /work}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: work
          persistentVolumeClaim: {claimName: train} # ReadWriteMany
        - name: shm
          emptyDir: {medium: Memory}

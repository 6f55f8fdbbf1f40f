# Sixteen workers for the session "outbreak", as a Kubernetes Job. Put in your own image, which needs
# `gradus` and the model, and your server's address.
#
# With no `completions`, the Job is done once a worker succeeds, which each does when the session stops.
# A pod that is evicted gets SIGTERM, gives its job back, and is replaced.
apiVersion: batch/v1
kind: Job
metadata:
  name: outbreak-workers
spec:
  parallelism: 16
  backoffLimit: 32
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: worker
          image: my-model:1
          command: [gradus, work, outbreak, --folder, /scratch, --, /model/simulate]
          env:
            - name: GRADUS_SERVER
              value: tls://gradus:50051
            - name: GRADUS_TOKEN
              valueFrom:
                secretKeyRef: {name: gradus-token, key: token}
          volumeMounts:
            - {name: scratch, mountPath: /scratch}
      volumes:
        - name: scratch
          emptyDir: {}

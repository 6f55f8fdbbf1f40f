apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
spec:
  # A lone server may go too, or no node could be drained. Its clients wait for it.
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: gradus
      app.kubernetes.io/instance: {{ .Release.Name }}

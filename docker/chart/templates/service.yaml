apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  # A lone server whose disk is full is not ready, but must be reached for sessions to be deleted.
  publishNotReadyAddresses: {{ not .Values.postgresSecret }}
  selector:
    app.kubernetes.io/name: gradus
    app.kubernetes.io/instance: {{ .Release.Name }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}

apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    app.kubernetes.io/name: gradus
    app.kubernetes.io/instance: {{ .Release.Name }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}

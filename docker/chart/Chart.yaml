apiVersion: v2
name: gradus
description: An optimiser as a service
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.24.0-0"

apiVersion: v2
name: plimsoll
description: An eBPF-powered node resource enforcer for Kubernetes
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"

apiVersion: v2
name: trunkline
description: A Service Bus that you run yourself, as one server or as a cluster on PostgreSQL
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"

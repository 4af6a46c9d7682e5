# Apply this first. The operator cannot use TLS, so these policies are all that guards the scheduler.
apiVersion: v1
kind: Namespace
metadata:
  name: solarflow
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: deny-all, namespace: solarflow }
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: among-dask-pods, namespace: solarflow }
spec:
  podSelector: &dask
    matchExpressions: [{ key: dask.org/cluster-name, operator: Exists }]
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{ podSelector: *dask }]
  egress:
    - to: [{ podSelector: *dask }]
    - to:
        - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: kube-system } }
          podSelector: { matchLabels: { k8s-app: kube-dns } }
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: from-the-operator, namespace: solarflow }
spec:
  podSelector: { matchLabels: { dask.org/component: scheduler } }
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: dask-operator } }
          podSelector: { matchLabels: { app.kubernetes.io/name: dask-kubernetes-operator } }
      ports: [{ port: 8786 }, { port: 8787 }]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: data, namespace: solarflow }
spec:
  accessModes: [ReadWriteMany]
  resources: { requests: { storage: 100Gi } }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: solarflow, namespace: solarflow }
data:
  # A job shows the scheduler only a few tiles for each worker, so any backlog at all must ask for more.
  DASK_DISTRIBUTED__ADAPTIVE__TARGET_DURATION: 10ms
  DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL: 60s
  # The routes through which the operator scales the cluster.
  DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES: '["distributed.http.scheduler.api", "distributed.http.health"]'
  MALLOC_MMAP_THRESHOLD_: "33554432"
  MALLOC_TRIM_THRESHOLD_: "268435456"

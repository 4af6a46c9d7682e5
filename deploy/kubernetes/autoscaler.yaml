apiVersion: kubernetes.dask.org/v1
kind: DaskAutoscaler
metadata: { name: solarflow, namespace: solarflow }
spec:
  cluster: solarflow
  minimum: 0
  maximum: 64

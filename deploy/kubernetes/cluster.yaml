# A standing cluster, for detached jobs.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata: { name: solarflow, namespace: solarflow }
spec:
  worker:
    replicas: 2
    spec:
      <<: &pod
        automountServiceAccountToken: false
        securityContext:
          runAsNonRoot: true
          runAsUser: 1000
          fsGroup: 1000
          seccompProfile: { type: RuntimeDefault }
        volumes:
          - { name: data, persistentVolumeClaim: { claimName: data } }
          - { name: tmp, emptyDir: {} }
      containers:
        - <<: &container
            image: solarflow:0.1.0 # replace with the name that you pushed it under
            envFrom: [{ configMapRef: { name: solarflow } }]
            volumeMounts: [{ name: data, mountPath: /data }, { name: tmp, mountPath: /tmp }]
            resources: { requests: { cpu: "1", memory: 2Gi }, limits: { memory: 2Gi } }
            securityContext:
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities: { drop: [ALL] }
          name: worker
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
  scheduler:
    spec:
      <<: *pod
      containers:
        - <<: *container
          name: scheduler
          args: [dask, scheduler, --no-dashboard, --port, "8786", --dashboard-address, ":8787"]
          ports: [{ name: tcp-comm, containerPort: 8786 }, { name: http-dashboard, containerPort: 8787 }]
          readinessProbe: { httpGet: { path: /health, port: http-dashboard } }
    service:
      type: ClusterIP
      selector: { dask.org/cluster-name: solarflow, dask.org/component: scheduler }
      ports:
        - { name: tcp-comm, port: 8786, targetPort: tcp-comm }
        - { name: http-dashboard, port: 8787, targetPort: http-dashboard }

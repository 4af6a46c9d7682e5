# A scheduler and workers under mutual TLS. No port is published. See README.md.
name: solarflow

x-common: &common
  image: solarflow
  pull_policy: never
  user: ${SOLARFLOW_USER:?set it to UID:GID of the owner of the data and the certificates}
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: ["/tmp:exec"]
  environment:
    SOLARFLOW_TLS: /tls
  volumes:
    - ${SOLARFLOW_DATA:?set it to the folder of inputs and outputs}:/data
    - ${SOLARFLOW_TLS:?set it to the folder that certificates.sh made}:/tls:ro

services:
  scheduler:
    <<: *common
    build: { context: ../.., dockerfile: deploy/docker/Dockerfile }
    command: [/opt/solarflow/tls/scheduler.sh, scheduler, --port, "8786"]
    restart: unless-stopped
  worker:
    <<: *common
    command: [/opt/solarflow/tls/worker.sh, "tls://scheduler:8786"]
    depends_on: [scheduler]
    restart: unless-stopped
  solarflow:
    <<: *common
    profiles: [client]
    entrypoint: [bash, -c, 'source /opt/solarflow/tls/environment.sh && exec solarflow "$$@"', solarflow]

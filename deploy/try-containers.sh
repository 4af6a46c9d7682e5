#!/usr/bin/env bash
# Run the commands of the Compose file and of the DaskJob as plain processes, without a container engine.
# Needs docker-compose, which only reads the file here.
source "$(dirname "$0")/trials.sh"
box=solarflow-box-$$
make_cube 8
add_machine "$box"
"$deploy/tls/certificates.sh" tls

# Sets `words` to a command from a document, with the image's paths and the services' names made local.
command_of() {
    mapfile -t words < <(python -c "
import sys, yaml
document = yaml.safe_load(sys.stdin)
print(*$2, sep='\n')" <"$1" | sed "s|/opt/solarflow/tls|$deploy/tls|; s|^scheduler\$|${3:-scheduler}|; s|//scheduler:|//127.0.0.1:|
        s|\$(DASK_WORKER_NAME)|one|; s|\$(DASK_SCHEDULER_ADDRESS)|tcp://127.0.0.1:8786|; s|[$][$]|$|")
    words=(ip netns exec "$box" "${words[@]}")
}

(
    export SOLARFLOW_TLS=$scratch/tls SOLARFLOW_DATA=$scratch SOLARFLOW_USER=1000:1000
    docker-compose -f "$deploy/docker/compose.yaml" --profile client config >compose.yaml
    command_of compose.yaml "document['services']['scheduler']['command']" 127.0.0.1
    "${words[@]}" &>scheduler.log &
    command_of compose.yaml "document['services']['worker']['command']"
    "${words[@]}" &>worker.log &
    await grep -q "Registered to" worker.log
    command_of compose.yaml "document['services']['solarflow']['entrypoint']"
    "${words[@]}" invert cube.zarr -o compose.zarr --scheduler tls://127.0.0.1:8786 --detach
    "${words[@]}" status --wait compose.zarr
    ip netns pids "$box" | xargs -r kill -9 || true
)
check_same_bits compose.zarr

job=$deploy/kubernetes/job.yaml
mapfile -t settings < <(python -c "
import sys, yaml
config = next(one for one in yaml.safe_load_all(sys.stdin) if one['kind'] == 'ConfigMap')
print(*map('='.join, config['data'].items()), sep='\n')" <"$deploy/kubernetes/0-namespace.yaml")
export "${settings[@]}"
command_of "$job" "document['spec']['cluster']['spec']['scheduler']['spec']['containers'][0]['args']"
# With no route out of the box, Dask needs telling its own address.
"${words[@]}" --host 127.0.0.1 &>scheduler.log &
await ip netns exec "$box" curl --noproxy '*' -f http://127.0.0.1:8787/health
ln -s cube.zarr scan
command_of "$job" "document['spec']['job']['spec']['containers'][0]['args']"
"${words[@]}" &
runner=$!
# What the operator's autoscaler asks.
await ip netns exec "$box" sh -c "curl --noproxy '*' -f http://127.0.0.1:8787/api/v1/adaptive_target | grep ': [1-9]'"
command_of "$job" "document['spec']['cluster']['spec']['worker']['spec']['containers'][0]['args']"
DASK_SCHEDULER_ADDRESS=tcp://127.0.0.1:8786 "${words[@]}" &>worker.log &
wait "$runner"
disown -a
check_same_bits maps.zarr

#!/usr/bin/env bash
# Three machines, as network namespaces: a head and two workers, one of which is cut off in mid-job.
source "$(dirname "$0")/../trials.sh"
head=solarflow-head-$$ address=tls://10.0.0.1:8786
make_cube 40
slow_tiles 1
"$deploy/tls/certificates.sh" tls
"$deploy/tls/certificates.sh" stranger
export SOLARFLOW_TLS=$scratch/tls DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL=20s

add_machine "$head"
ip -n "$head" link add switch up type bridge
ip -n "$head" address add 10.0.0.1/24 dev switch
ip netns exec "$head" "$deploy/tls/scheduler.sh" 10.0.0.1 &>scheduler.log &
for n in 2 3; do
    add_machine "solarflow-$n-$$"
    ip -n "$head" link add "port$n" up master switch type veth peer name eth0 netns "solarflow-$n-$$"
    ip -n "solarflow-$n-$$" address add "10.0.0.$n/24" dev eth0
    ip -n "solarflow-$n-$$" link set eth0 up
    ip netns exec "solarflow-$n-$$" "$deploy/tls/worker.sh" "$address" --nworkers 1 &>"worker$n.log" &
    await grep -q "Registered to" "worker$n.log"
done
disown -a

echo "Beyond loopback, only these listen, and each refuses plain HTTP:"
for name in "${namespaces[@]}"; do
    for socket in $(ip netns exec "$name" ss -Hltn | awk '$4 !~ /^127\./ {print $4}'); do
        echo "  $socket"
        if ip netns exec "$head" curl --noproxy '*' -s -m 5 -o /dev/null "http://$socket/health"; then exit 1; fi
    done
done

submit() (
    source "$deploy/tls/environment.sh"
    ip netns exec "solarflow-2-$$" solarflow invert cube.zarr -o maps.zarr --scheduler "$address" --detach
)
if SOLARFLOW_TLS=$scratch/stranger submit; then exit 1; fi
submit
await tiles_written maps.zarr 10
ip -n "$head" link set port3 down
echo "Cut off 10.0.0.3 at:" && solarflow status maps.zarr | tee at-cut.txt
grep -q running at-cut.txt
solarflow status --wait maps.zarr
grep -m1 "Remove.*10.0.0.3" scheduler.log
check_same_bits maps.zarr

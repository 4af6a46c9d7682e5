#!/usr/bin/env bash
# A one-node SLURM on loopback, and a job that outlasts its workers' walltime and its own.
# Needs: apt-get install slurmctld slurmd slurm-client munge iproute2
source "$(dirname "$0")/../trials.sh"
node=solarflow-slurm-$$
make_cube 80
slow_tiles 4
add_machine "$node"
# SLURM resolves no name, not even localhost, on a machine whose only address is 127.0.0.1.
ip -n "$node" address add 127.0.0.2/8 dev lo
# Not "ip netns exec", which would hide the cgroups that slurmd looks for.
on_node() { nsenter --net="/run/netns/$node" "$@"; }

export SLURM_CONF=$scratch/slurm.conf SOLARFLOW_DEPLOY=$deploy
mkdir state spool
cat >slurm.conf <<CONF
ClusterName=trial
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$scratch/munge.socket
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=node NodeAddr=127.0.0.1 NodeHostname=$(hostname -s) CPUs=8 RealMemory=32000
PartitionName=trial Nodes=node Default=YES
CONF
mungekey --create --keyfile munge.key
on_node munged --foreground --force --key-file "$scratch/munge.key" --socket "$scratch/munge.socket" \
    --pid-file "$scratch/munge.pid" --seed-file "$scratch/munge.seed" &>munge.log &
await test -S munge.socket
on_node slurmctld -D &>slurmctld.log &
on_node slurmd -D -N node &>slurmd.log &
disown -a
await on_node sh -c 'sinfo -h -o%t | grep -x idle'

job=$(on_node sbatch --parsable "$deploy/slurm/job.sbatch" --host 127.0.0.1 --cores 2 --jobs 2 --minutes 1 \
    -- invert cube.zarr -o maps.zarr)
await tiles_written maps.zarr 5
await on_node sh -c '[ "$(squeue -h -n solarflow-worker | wc -l)" = 2 ]'
echo "The cluster has grown:" && on_node squeue
await sh -c "grep -l lifetime-reached solarflow-$job/*.err"
await sh -c "[ \$(grep -l 'Registered to' solarflow-$job/*.err | wc -l) -ge 3 ]"
echo "Workers have retired, and others have come:" && solarflow status maps.zarr | tee midway.txt
grep -q running midway.txt

# As SLURM does two minutes before the head job's walltime.
on_node scancel --batch --signal USR1 "$job"
await on_node sh -c "squeue -h -j $job -o%T | grep -x PENDING"
await on_node scontrol update JobId="$job" StartTime=now
await sh -c 'solarflow status maps.zarr | grep finished'
await on_node sh -c '[ -z "$(squeue -h)" ]'
grep "in earlier runs" "slurm-$job.out"
check_same_bits maps.zarr

#!/usr/bin/env bash
# Usage: sbatch job.sbatch [options of head.py] -- [solarflow command, without --scheduler]
# The long-lived job, which holds the scheduler and the driver. The workers are short jobs of their own.
#SBATCH --job-name=solarflow
#SBATCH --time=24:00:00
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail
# sbatch runs a copy of this file, so it cannot tell where the others are.
deploy=${SOLARFLOW_DEPLOY:?set it to the deploy folder of solarflow}

export SOLARFLOW_TLS=$PWD/solarflow-$SLURM_JOB_ID/tls
[ -d "$SOLARFLOW_TLS" ] || "$deploy/tls/certificates.sh" "$SOLARFLOW_TLS"
source "$deploy/tls/environment.sh"

python "$deploy/slurm/head.py" --folder "$(dirname "$SOLARFLOW_TLS")" "$@" &
head=$!
# Near its own walltime the job queues again, and the same command then resumes.
trap 'kill "$head"; wait "$head" || true; scontrol requeue "$SLURM_JOB_ID"' USR1
trap 'wait "$head"' TERM
wait "$head"

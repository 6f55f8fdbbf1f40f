#!/bin/bash
# Sixteen workers for one session, as a Slurm job array:
#
#   export GRADUS_SERVER=tls://HOST:50051 GRADUS_TOKEN=...
#   sbatch workers.sbatch SESSION COMMAND [ARGUMENT...]
#
# A task that is pre-empted gets SIGTERM, gives its job back, and is queued again.

#SBATCH --job-name=gradus
#SBATCH --array=1-16
#SBATCH --time=12:00:00
#SBATCH --requeue

exec gradus work "$1" --folder "${TMPDIR:-/tmp}" \
  --note "Slurm ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" -- "${@:2}"

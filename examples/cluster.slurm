#!/bin/bash
# A search on a Ray cluster that lasts for one Slurm job. See docs/clusters.md.
#
#   uv venv --python 3.14.8 ~/optevo && uv pip install --python ~/optevo .
#   sbatch examples/cluster.slurm search cluster --out runs/first
#   sbatch examples/cluster.slurm resume runs/first      # if the time ran out
#
# All nodes must see that one environment, since Ray refuses a node whose Python differs from the
# head's even in its patch version.
#
#SBATCH --job-name=optevo
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --time=04:00:00
set -euo pipefail

export PATH="${OPTEVO_ENV:-$HOME/optevo}/bin:$PATH"
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
# Ray would count all of a node's cores, and not only those of this job.
cores=$SLURM_CPUS_PER_TASK
address=$SLURMD_NODENAME:$((20000 + SLURM_JOB_ID % 10000))

# Unless its home holds this file, a head asks cloud metadata addresses where it is running.
head_home=$(mktemp -d)
echo '{}' > "$head_home/ray_bootstrap_config.yaml"
trap 'rm -rf "$head_home"' EXIT

# The head runs no worker, and its node keeps one core back for the search itself.
HOME=$head_home ray start --head --port="${address##*:}" --num-cpus=0 --num-gpus=0 \
    --include-dashboard=false
srun --cpus-per-task="$cores" bash -c '
    exec ray start --block --address="$1" --num-cpus=$(($2 - (SLURM_NODEID == 0)))
' node "$address" "$cores" &

# Workers are added as the nodes join. Slurm ends all of Ray's processes with the job.
optevo "$@" --address "$address"

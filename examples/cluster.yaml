# A Ray cluster on machines that you can reach by SSH. See docs/clusters.md.
#
#   pip wheel --no-deps --wheel-dir dist .
#   ray up examples/cluster.yaml
#   ray exec examples/cluster.yaml --tmux '~/optevo/bin/optevo search cluster --address auto'
#   ray down examples/cluster.yaml
#
# Put in your own addresses and user. Every machine needs the same minor version of Python.
cluster_name: optevo
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/id_ed25519

min_workers: 2
max_workers: 2

file_mounts:
  ~/wheels: ./dist

setup_commands:
  - python3 -m venv ~/optevo
  # On machines with an NVIDIA GPU, add "jax[cuda12]".
  - ~/optevo/bin/pip install ~/wheels/optevo-*.whl "ray[default]"

head_start_ray_commands:
  - ~/optevo/bin/ray stop
  # One core is kept back for the search itself.
  - >-
    ~/optevo/bin/ray start --head --port=6379 --num-cpus=$(($(nproc) - 1))
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ~/optevo/bin/ray stop
  - ~/optevo/bin/ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats

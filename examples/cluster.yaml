# A Ray cluster on machines that you can reach by SSH. See docs/clusters.md.
#
#   pip wheel --no-deps --wheel-dir dist .
#   ray up examples/cluster.yaml
#   ray exec examples/cluster.yaml --tmux 'optevo search cluster --address auto'
#   ray down examples/cluster.yaml
#
# Put in your own addresses and user. Each machine needs python3 with its venv module.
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
  # Ray refuses a node whose Python differs from the head's even in its patch version.
  - python3 -m venv ~/optevo-tools && ~/optevo-tools/bin/pip install uv
  - test -d ~/optevo || ~/optevo-tools/bin/uv venv --python 3.14.8 ~/optevo
  # On machines with an NVIDIA GPU, add "jax[cuda13]".
  - ~/optevo-tools/bin/uv pip install --python ~/optevo ~/wheels/optevo-*.whl "ray[default]"
  # `ray down` runs a plain `ray stop` in an interactive shell.
  - grep -q optevo/bin ~/.bashrc || echo 'export PATH="$HOME/optevo/bin:$PATH"' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  # One core is kept back for the search itself.
  - >-
    ray start --head --port=6379 --num-cpus=$(($(nproc) - 1))
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats

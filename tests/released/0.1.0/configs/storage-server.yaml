# yaml-language-server: $schema=cqrt.schema.json
#
# Two sockets with a ConnectX adapter on each. Every thread stays on its adapter's socket.
version: 1
max_spin: 200us
cores:
  - group: metadata   # small requests, handled on the core itself
    near: mlx5_0
    wait: busy
    budget: 16
  - group: data0
    near: mlx5_0
    count: 2
    workers: 2        # per core
    pool: shared      # so that an idle worker helps the other core
    moderation: {count: 16, period: 20us}
  - group: data1
    near: mlx5_1
    count: 2
    workers: 2
    pool: shared
    moderation: {count: 16, period: 20us}

# yaml-language-server: $schema=cqrt.schema.json
#
# Development on a laptop: one core and one worker, which sleep as soon as they are idle.
version: 1
device: soft          # the software device; or rxe0 for Soft-RoCE
wait: event           # never spin, to spare the battery
log_level: debug
cores:
  - count: 1          # cqrt picks a performance core, and leaves CPU 0 alone
    workers: 1

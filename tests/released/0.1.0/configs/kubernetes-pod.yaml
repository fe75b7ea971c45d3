# yaml-language-server: $schema=cqrt.schema.json
#
# It names no CPU and no device, since both change from node to node. Give the pod a whole number
# of CPUs, with requests equal to limits, so that the static CPU manager makes them its own.
version: 1
wait: adaptive        # busy polling would spend the CPU limit while idle
max_spin: 50us
cores: all            # as many threads as the cpuset and the CPU limit allow

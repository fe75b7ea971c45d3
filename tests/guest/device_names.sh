#!/usr/bin/env bash
# Each tool takes a port or a network interface where it takes a device. rxe1 is on net1.
set -euo pipefail
# shellcheck source=tests/remote/expect.sh
source "$(dirname "$0")/../remote/expect.sh"

step "plan and doctor, with an interface in the config"
echo 'cores: [{near: net1}]' >"$work/net1.yaml"
expect_status 0 build/cqrt plan --json --config "$work/net1.yaml"
expect_json '.cores[0] | .device == "rxe1" and .vectors.rxe1 == 0'
expect_status 0 build/cqrt doctor --config "$work/net1.yaml"

step "bench"
expect_status 0 build/cqrt bench rate --device net1 --seconds 0.01 --repeats 1 --json
expect_text "$work/out" '"rxe1"'
expect_failure 2 "has no port 2" build/cqrt bench rate --device rxe1:2

step "soak"
expect_status 0 build/cqrt soak --device rxe1:1 --seconds 0.5 --seed 1

step "a listener binds to the address of the port or the interface"
for name in rxe1:1 net1; do
  build/cqrt bench --listen --device "$name" --port 0 >"$work/$name" 2>&1 &
  await_text "$work/$name" "listening on 198.51.100.1:"
  kill $!
done

#pragma once

// The runtime, its devices and its queues. Endpoints, coroutines and timers are in
// <cqrt/connections.h>, and the software device for tests is in <cqrt/testing.h>.

#include <cqrt/batch.h>
#include <cqrt/config.h>
#include <cqrt/core.h>
#include <cqrt/device.h>
#include <cqrt/entries.h>
#include <cqrt/error.h>
#include <cqrt/parallel.h>
#include <cqrt/queue.h>
#include <cqrt/runtime.h>
#include <cqrt/stats.h>

#pragma once

// All that a daemon needs. The software device for its tests is in <cqrt/testing.h>.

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

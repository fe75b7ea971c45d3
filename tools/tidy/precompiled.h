// What tools/tidy/run precompiles, which saves a fifth of its time. CMake's build does without it,
// and so finds an #include that is missing.

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#ifdef CQRT_TIDY_TESTS
#include <gtest/gtest.h>
#endif

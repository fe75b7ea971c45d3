// libtbb is not built for ThreadSanitizer, which therefore cannot see it pass a task to a thief or
// reuse a task's memory. These cover the tasks' own fields and the bodies of TBB's algorithms.
// Every pooled handler runs below a task_group, so a pattern for that would hide real races.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __tsan_default_suppressions() {
  return "race_top:^tbb::detail::\n"
         "race_top:/oneapi/tbb/\n"
         "race:^tbb::detail::d1::wait_context::\n"
         "race:tbb::detail::d1::start_for<\n"
         "race:tbb::detail::d1::start_reduce<\n";
}

/* What libcqrt.so exports. tests/checks/packaging holds it against the static library. */
CQRT_0 {
  global:
    cqrt_*;
};

/* The C++ structs may grow, so this is named after the release, and the loader refuses a program
   that was built against another. */
CQRT_CXX_0.2 {
  global:
    /* Members of the classes directly in cqrt. Inner namespaces are in lower case. */
    _ZN4cqrt[1-9][A-Z]*;
    _ZN4cqrt[1-9][0-9][A-Z]*;
    _ZNK4cqrt[1-9][A-Z]*;
    _ZNK4cqrt[1-9][0-9][A-Z]*;
    /* Those that are qualified with & or &&. */
    _ZN[RO]4cqrt[1-9][A-Z]*;
    _ZN[RO]4cqrt[1-9][0-9][A-Z]*;

    /* Free functions. */
    _ZN4cqrt9this_coreEv;
    _ZN4cqrt8parallelERKSt8function*;
    _ZN4cqrt6detail24report_spawned_exceptionEv;

    /* cqrt::testing. */
    _ZN4cqrt7testing*;
    _ZNK4cqrt7testing*;

    /* The vtable, type and type name of cqrt::Error, so that the host can catch it. */
    _ZT[VIS]N4cqrt5ErrorE;
  local:
    *;
};

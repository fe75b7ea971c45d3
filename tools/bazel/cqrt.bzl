"""The C++ rules with cqrt's compiler flags, which then also hold inside another workspace."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load(":joined.bzl", "joined_source")

COPTS = [
    "-std=c++20",
    "-Wall",
    "-Wextra",
    "-fno-semantic-interposition",
]

# Test code is most of the build time, and gains nothing from optimisation.
_TEST_COPTS = ["-O0", "-U_FORTIFY_SOURCE"]

def _if_precompiled(values):
    return select({"//tools/bazel:precompiled_wanted": values, "//conditions:default": []})

def _compile(rule, precompiled, copts, deps, name, srcs = [], apart = [], **attrs):
    """Calls the rule. Its C++ sources compile as one file, except for those that `apart` names."""
    parts = [source for source in srcs if source.endswith(".cc") and source not in apart]
    if len(parts) > 1:
        joined_source(name = name + "_joined", parts = parts)
        cc_library(name = name + "_parts", textual_hdrs = parts, visibility = ["//visibility:private"])
        deps = deps + [name + "_parts"]
        srcs = [name + "_joined"] + [file for file in srcs if file not in parts]
    rule(
        name = name,
        srcs = srcs,
        copts = COPTS + copts + _if_precompiled(["-include", precompiled + ".h"]),
        deps = deps + _if_precompiled(["//tools/bazel/precompiled:" + precompiled]),
        **attrs
    )

def cqrt_library(name, copts = [], deps = [], testonly = False, **attrs):
    copts = (_TEST_COPTS if testonly else []) + copts
    precompiled = "for_tests" if "//tools/bazel:gtest" in deps else "for_code"
    _compile(cc_library, precompiled, copts, deps, name = name, linkstatic = True, testonly = testonly, **attrs)

def cqrt_binary(name, copts = [], deps = [], **attrs):
    _compile(cc_binary, "for_code", copts, deps, name = name, **attrs)

def cqrt_test(name, copts = [], deps = [], **attrs):
    _compile(cc_test, "for_tests", _TEST_COPTS + copts, deps + ["//tools/bazel:gtest"], name = name, **attrs)

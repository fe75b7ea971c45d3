"""The order of runtime's folders. Each may use only those that come after it."""

load("//tools/bazel:cqrt.bzl", "cqrt_library")

_ORDER = [
    "api/c",
    "api",
    "core",
    "connection",
    "retire",
    "queue",
    "delivery",
    "pool",
    "device",
    "soft",
    "config",
    "monitor",
    "base",
]

def layer_visibility(also = []):
    """Who may use the calling folder: those above it, the tests, and the packages in `also`."""
    above = _ORDER[:_ORDER.index(native.package_name()[len("runtime/"):])]
    return ["//runtime/%s:__pkg__" % folder for folder in above] + ["//tests:__subpackages__"] + also

def layer(name, deps, also_for = [], exclude = []):
    """A library of the calling folder's sources, except those that `exclude` matches."""
    cqrt_library(
        name = name,
        srcs = native.glob(["*.cc"], exclude = exclude),
        hdrs = native.glob(["*.h"], exclude = exclude),
        visibility = layer_visibility(also_for),
        deps = deps,
    )

"""For Bazel's own tools for coverage, which are loaded but never built."""

def sh_binary(name, **_):
    native.filegroup(name = name)

"""Bazel's own symbols, which a file that defines the same names cannot refer to."""

builtins = struct(CcInfo = CcInfo, cc_common = cc_common)

"""Precompiles a header with g++, for the sanitizer builds."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")

def _precompiled_header(ctx):
    toolchain = ctx.attr._cc_toolchain[cc_common.CcToolchainInfo]
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)

    # g++ takes NAME.gch for NAME if its flags agree, and otherwise reads NAME. Clang would refuse it.
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    ctx.actions.write(header, "".join(["#include <%s>\n" % name for name in ctx.attr.headers]))
    files = [header]
    if "clang" not in toolchain.compiler + toolchain.compiler_executable:
        compiled = ctx.actions.declare_file(header.basename + ".gch")
        files.append(compiled)
        flags = cc_common.get_memory_inefficient_command_line(
            feature_configuration = features,
            action_name = "c++-compile",
            variables = cc_common.create_compile_variables(
                feature_configuration = features,
                cc_toolchain = toolchain,
                user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + ctx.attr.copts,
                use_pic = True,
            ),
        )
        ctx.actions.run(
            executable = toolchain.compiler_executable,
            arguments = flags + ["-xc++-header", header.path, "-o", compiled.path],
            inputs = [header],
            outputs = [compiled],
            mnemonic = "Precompile",
            use_default_shell_env = True,
        )
    return [CcInfo(compilation_context = cc_common.create_compilation_context(
        headers = depset(files),
        quote_includes = depset([header.dirname]),
    ))]

precompiled_header = rule(
    doc = "A dependency that offers `-include NAME.h`, which includes these system headers.",
    implementation = _precompiled_header,
    attrs = {
        "copts": attr.string_list(),
        "headers": attr.string_list(),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
)

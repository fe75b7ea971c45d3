"""The drop-in libraries, and the folder in which the command finds them."""

load("//tools/bazel:cqrt.bzl", "cqrt_binary")

def drop_in(name, library, srcs, deps):
    """Builds `name` to stand in for this system's `library`, such as "ibverbs"."""
    script = library + ".lds"
    stubs = library + "_stubs.cc"
    native.genrule(
        name = library + "_symbols",
        srcs = ["mirror-symbols"],
        outs = [script, stubs],
        cmd = "bash $< %s $(OUTS) $(CC)" % library,
        toolchains = ["@bazel_tools//tools/cpp:current_cc_toolchain"],
    )
    cqrt_binary(
        name = name,
        srcs = srcs + [stubs],
        apart = [stubs],
        linkopts = [
            "-Wl,-soname," + name,
            "-Wl,--version-script=$(location %s)" % script,
            "-Wl,-Bsymbolic-functions",
            # Its threads outlive a dlclose.
            "-Wl,-z,nodelete",
            "-Wl,-rpath,$$ORIGIN",
            # The drop-in libibverbs must not need the real one.
            "-Wl,--as-needed",
        ],
        linkshared = True,
        visibility = ["//visibility:public"],
        deps = deps + [script],
    )

def _drop_in_folder(ctx):
    links = []
    for library in ctx.files.libraries:
        # Programs dlopen both names.
        for name in [library.basename, library.basename[:-len(".1")]]:
            link = ctx.actions.declare_file("sim/" + name)
            ctx.actions.symlink(output = link, target_file = library)
            links.append(link)
    return [DefaultInfo(files = depset(links), runfiles = ctx.runfiles(links))]

drop_in_folder = rule(
    doc = "Links to the libraries, in the folder `sim` of the calling package.",
    implementation = _drop_in_folder,
    attrs = {"libraries": attr.label_list(allow_files = True)},
)

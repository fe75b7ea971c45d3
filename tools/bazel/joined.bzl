"""Joins a target's sources into one, which compiles several times faster than they do apart."""

def _joined_source(ctx):
    # Clang's analyzer follows an #include of a source only from a file that has this in its name.
    joined = ctx.actions.declare_file(ctx.label.name + ".UnifiedSource.cc")
    line = '#include "%s/%s"  // NOLINT(bugprone-suspicious-include)\n'
    ctx.actions.write(joined, "".join([line % (ctx.label.package, part) for part in ctx.attr.parts]))
    return [DefaultInfo(files = depset([joined]))]

joined_source = rule(
    doc = "A source that includes these sources of the calling package.",
    implementation = _joined_source,
    attrs = {"parts": attr.string_list()},
)

"""Joins a library's sources into one, which compiles several times faster than they do apart."""

def _joined_source(ctx):
    joined = ctx.actions.declare_file(ctx.label.name + ".cc")
    lines = ['#include "%s/%s"\n' % (ctx.label.package, source) for source in ctx.attr.sources]
    ctx.actions.write(joined, "".join(lines))
    return [DefaultInfo(files = depset([joined]))]

joined_source = rule(
    doc = "The file NAME.cc, which includes these sources of the calling package.",
    implementation = _joined_source,
    attrs = {"sources": attr.string_list()},
)

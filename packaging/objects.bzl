"""Gives the installed libraries the very object files that the tests ran."""

load("@rules_cc//cc:defs.bzl", "CcInfo")

def _object_files(ctx):
    objects = []
    for linker_input in ctx.attr.library[CcInfo].linking_context.linker_inputs.to_list():
        for library in linker_input.libraries:
            if not library.pic_objects:
                fail("%s has no position-independent objects; build with --force_pic" %
                     linker_input.owner)
            objects += library.pic_objects
    return [DefaultInfo(files = depset(objects))]

object_files = rule(
    doc = "The object files of a library and of all that it depends on.",
    implementation = _object_files,
    attrs = {"library": attr.label(mandatory = True, providers = [CcInfo])},
)

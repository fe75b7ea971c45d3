"""The compiler that tools/bazel/stand-in-modules fills in, with the system's binutils."""

# Bazel tells these apart by `type_name`, and wants a provider's instance.
_PartInfo = provider("A part of a toolchain's configuration.")

def _config(ctx):
    tools = {name: "/usr/bin/" + name for name in ["ar", "cpp", "ld", "nm", "objdump", "strip"]}
    tools["gcc"] = "@COMPILER@"
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        toolchain_identifier = "local",
        compiler = "gcc",
        target_cpu = "local",
        target_libc = "local",
        target_system_name = "local",
        cxx_builtin_include_directories = ["/"],
        tool_paths = [
            _PartInfo(type_name = "tool_path", name = name, path = path)
            for name, path in tools.items()
        ],
        features = [_PartInfo(
            type_name = "feature",
            name = "supports_pic",
            enabled = True,
            flag_sets = [],
            env_sets = [],
            requires = [],
            implies = [],
            provides = [],
        )],
    )

config = rule(implementation = _config)

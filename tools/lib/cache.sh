# shellcheck shell=bash
# What the caches under $cache_root share. Sources common.sh.

# shellcheck source=tools/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# Prints a short hash of standard input.
digest() { sha256sum | cut -c -32; }

# trim_cache FOLDER MEGABYTES: removes the files that were read longest ago, until the rest fit.
trim_cache() {
  [[ -d $1 ]] || return 0
  # Another run may be removing or renaming files here too.
  { find "$1" -type f -printf '%A@ %s %p\n' 2>/dev/null || true; } | sort -rn |
    awk -v room="$2" '(room -= ($2 + 4096) / 2^20) < 0 {
      sub(/^[^ ]+ [^ ]+ /, "")
      print
    }' | xargs -r -d '\n' rm -f --
}

# Prints a line for each header, library and program that the compiler can find. Files of one name
# share a line, so a new file that hides another changes that line.
list_toolchain() {
  local compiler=${CC:-gcc} headers libraries programs name
  local format='\t%h %s %T@\n'
  mapfile -t headers < <("$compiler" -xc++ -E -v /dev/null 2>&1 |
    sed -n '/^#include </,/^End of search/s/^ //p')
  mapfile -t libraries < <({ "$compiler" -print-search-dirs | sed -n 's/^libraries: =//p' &&
    echo /usr/local/lib; } | tr : '\n' | xargs -d '\n' realpath -qe | sort -u)
  mapfile -t programs < <(for name in "$compiler" cc1 cc1plus as ar ld ld.bfd ld.gold ld.lld; do
    command -v "$("$compiler" -print-prog-name="$name")"
  done | xargs -d '\n' realpath -qe)
  ((${#headers[@]} && ${#libraries[@]} && ${#programs[@]})) || return
  {
    # A link that leads nowhere, or in a circle, is no input.
    find -L "${headers[@]}" -type f -printf "%P$format" || true
    find -L "${libraries[@]}" "${programs[@]}" -maxdepth 1 -type f -printf "%f$format" || true
  } 2>/dev/null | awk -F '\t' '
    # Neither is an installed cqrt, or a file that dpkg is still unpacking.
    !/^(cqrt\/|libcqrt\.)|\.dpkg-/ { files[$1] = files[$1] FS $2 }
    END { for (name in files) print name files[name] }' | sort
}

# Prints a word that is replaced for good whenever a line of list_toolchain changes or goes.
# A new line keeps it, or each package that a script installs would have everything rebuilt.
toolchain_salt() (
  mkdir -p "$cache_root/toolchain" && cd "$cache_root/toolchain" && exec 9>lock && flock 9 || exit
  LC_ALL=C list_toolchain >files.new || die "cannot tell which headers and libraries ${CC:-gcc} uses"
  if [[ ! -s salt || ! -s files ]] || [[ $(LC_ALL=C comm -23 files files.new) ]]; then
    head -c 32 /dev/urandom | digest >salt || exit
  fi
  mv files.new files && cat salt
)

# Sets up ccache, for what is compiled outside Bazel. Give it relative paths, so that checkouts share.
use_ccache() {
  install_package_lists ccache
  CCACHE_NAMESPACE=$(toolchain_salt) || exit
  # The direct mode would miss a new header that hides another, and some warnings read comments.
  export CCACHE_NAMESPACE CCACHE_DIR=$cache_root/ccache CCACHE_MAXSIZE=500M CCACHE_NODIRECT=1 \
    CCACHE_COMMENTS=1
}

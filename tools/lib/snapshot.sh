# shellcheck shell=bash
# A git URL for the working tree as it is now, committed or not.

# snapshot FOLDER: makes a bare repository whose branch `main` holds that, and prints the commit.
snapshot() {
  local git=(git -C "${root:?}" --git-dir="$1" --work-tree=. -c user.name=check -c user.email=check
    -c commit.gpgsign=false -c core.hooksPath=/dev/null)
  git init --quiet --bare --initial-branch=main "$1" && "${git[@]}" add --all &&
    "${git[@]}" commit --quiet --message=snapshot && "${git[@]}" rev-parse HEAD
}

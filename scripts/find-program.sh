#!/usr/bin/env bash
# Usage: find-program.sh postgres|pgbouncer|pgcopydb
# Prints the program's path. Where the machine lacks it, unpacks Debian's package into a cache first:
# that needs no root, changes nothing on the system and starts no service.
# With PG_MAJOR set, postgres is of that version, and comes from conda-forge if need be.
set -euo pipefail

program=$1
if [ "$(id -u)" = 0 ]; then
  # Servers refuse to run as root, so the account that runs them must be able to read this.
  cache=/var/cache/decant
else
  cache=${XDG_CACHE_HOME:-$HOME/.cache}/decant
fi
prefix=$cache/root

locate() {
  local candidate
  case $program in
    postgres)
      if [ -n "${PG_BIN:-}" ]; then echo "$PG_BIN/postgres" && return; fi
      if [ -n "${PG_MAJOR:-}" ]; then
        set -- {,"$prefix"}"/usr/lib/postgresql/$PG_MAJOR/bin/postgres" {/usr/pgsql,"$cache/postgresql"}"-$PG_MAJOR/bin/postgres"
      else
        set -- "$(command -v postgres || true)" "$(printf '%s\n' /usr/lib/postgresql/*/bin/postgres | sort -V | tail -n 1)" \
          /usr/pgsql-*/bin/postgres "$prefix"/usr/lib/postgresql/*/bin/postgres
      fi
      ;;
    *) set -- "$(command -v "$program" || true)" "/usr/sbin/$program" "$prefix"/usr/{s,}bin/"$program" ;;
  esac
  for candidate; do
    if [ -x "$candidate" ]; then readlink -f "$candidate" && return; fi
  done
  return 1
}

unpack() {
  if ! command -v apt-get >/dev/null; then
    echo "error: $program is not installed. Install it and put it on PATH." >&2
    exit 1
  fi
  echo "Fetching $1 into $cache" >&2
  mkdir -p "$cache/lists/partial" "$cache/archives/partial" "$prefix"
  local apt=(apt-get -qq -o "Dir::State::Lists=$cache/lists" -o "Dir::Cache=$cache" -o Debug::NoLocking=1)
  "${apt[@]}" update >&2
  "${apt[@]}" install --download-only --no-install-recommends --yes "$1" >&2
  for package in "$cache"/archives/*.deb; do dpkg-deb --extract "$package" "$prefix"; done
  chmod -R a+rX "$cache"
}

install_version() {
  local conda
  if ! conda=$(command -v micromamba mamba conda | head -n 1) && [ -z "$conda" ]; then
    echo "error: PostgreSQL $PG_MAJOR is not installed. Install it, or micromamba for this script to fetch it with." >&2
    exit 1
  fi
  echo "Fetching PostgreSQL $PG_MAJOR into $cache" >&2
  "$conda" create --quiet --yes --prefix "$cache/postgresql-$PG_MAJOR" --override-channels --channel conda-forge \
    "postgresql=$PG_MAJOR" >&2
  chmod -R a+rX "$cache"
}

if ! locate >/dev/null; then
  case $program${PG_MAJOR:+-version} in
    postgres-version) install_version ;;
    postgres) unpack postgresql ;;
    *) unpack "$program" ;;
  esac
fi
locate
